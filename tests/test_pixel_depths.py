"""The same pictures give the same inputs, whatever numbers they are stored as."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import quick_run
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cl_bench import load_run
from cl_bench.data import from_arrays, from_torch, image_cache, image_folder, image_source, npz
from cl_bench.data.image_files import decode
from cl_bench.data.pixels import deep_range, to_bytes
from cl_bench.errors import ConfigError, DataError
from cl_bench.models.scaling import as_float
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Naive


def pillow(dtype, factor=1, offset=0, mode=None, **options):
    def write(path, grey):
        image = Image.fromarray((grey.astype(float) * factor + offset).astype(dtype))
        (image.convert(mode) if mode else image).save(path, **options)

    return write


def planes(grey, channels):
    """Twelve bits in sixteen. An even number of channels ends in an opaque alpha."""
    values = np.repeat(grey[..., None].astype(int) * 16, channels, 2)
    if channels % 2 == 0:
        values[..., -1] = 65535
    return values


def png16(channels):
    def write(path, grey):
        header = struct.pack(">2I5B", *grey.shape[::-1], 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
        rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in planes(grey, channels).astype(">u2")))
        chunks = [b"IHDR" + header, b"IDAT" + rows, b"IEND"]
        packed = [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(packed))

    return write


def rgb_tiff16(order, deflate=False, planar=False):
    def write(path, grey):
        values = planes(grey, 3).astype(f"{order}u2")
        strips = [values[..., channel].tobytes() for channel in range(3)] if planar else [values.tobytes()]
        strips = [zlib.compress(strip) for strip in strips] if deflate else strips
        lengths = list(map(len, strips))
        starts = (32 + np.cumsum([0, *lengths[:-1]])).tolist()
        height, width = grey.shape
        tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 32, 277: 3, 278: height}
        tags |= {279: lengths[0], 284: 1 + planar}
        entries = {tag: struct.pack(f"{order}HHII", tag, 4, 1, value) for tag, value in tags.items()}
        if planar:
            entries |= {tag: struct.pack(f"{order}HHII", tag, 4, 3, place) for tag, place in [(273, 8), (279, 20)]}
        head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 32 + sum(lengths))
        tables = struct.pack(f"{order}6I", *starts, *lengths) if planar else bytes(24)
        directory = struct.pack(f"{order}H", len(entries)) + b"".join(entries.values()) + bytes(4)
        path.write_bytes(head + tables + b"".join(strips) + directory)

    return write


def ppm16(path, grey):
    path.write_bytes(b"P6 28 28 65535\n" + planes(grey, 3).astype(">u2").tobytes())


@pytest.fixture(scope="module")
def pictures(digits):
    """Twenty digits of two classes, of which every other one is at a quarter of the brightness."""
    images = np.concatenate([digits.train.x.numpy()[digits.train.y == label][:10, 0] for label in (0, 1)])
    images[1::2] //= 4
    return images


def write_folder(pictures, *writers):
    files = []
    for row, grey in enumerate(pictures):
        suffix, write = writers[row // 2 % len(writers)]
        files.append(Path("set", "test" if row % 10 >= 8 else "train", str(row // 10), f"{row:02}.{suffix}"))
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        write(files[-1], grey)
    return files


def load(**options):
    return image_folder("set", data_dir="cache", **options)


def in_order(dataset):
    train, test = dataset.train.x.numpy(), dataset.test.x.numpy()
    return np.concatenate([train[:8], test[:2], train[8:], test[2:]])


CONTAINERS = {
    "8 bits in 16": [("png", pillow(np.uint16))],
    "10 bits": [("png", pillow(np.uint16, 4))],
    "11 bits": [("png", pillow(np.uint16, 8))],
    "12 bits": [("png", pillow(np.uint16, 16))],
    "16 bits": [("png", pillow(np.uint16, 257))],
    "thermal": [("png", pillow(np.uint16, 3, 29000))],
    "pgm": [("pgm", pillow(np.uint16, 16))],
    "tiff": [("tif", pillow(np.uint16, 16, compression="tiff_lzw"))],
    "big-endian tiff": [("tif", pillow(">u2", 16))],
    "signed 32 bits": [("tif", pillow(np.int32, 1000, -1024))],
    "unit floats": [("tif", pillow(np.float32, 1 / 255))],
    "faint floats": [("tif", pillow(np.float32, 1e-6, -1e-4))],
    "palette": [("png", pillow(np.uint8, mode="P"))],
    "cmyk": [("tif", pillow(np.uint8, mode="CMYK"))],
    "grey and alpha": [("png", png16(2))],
    "rgb": [("png", png16(3))],
    "rgba": [("png", png16(4))],
    "rgb tiff": [("tif", rgb_tiff16("<")), ("tif", rgb_tiff16(">"))],
    "packed rgb tiff": [("tif", rgb_tiff16("<", deflate=True)), ("tif", rgb_tiff16(">", deflate=True))],
    "ppm": [("ppm", ppm16)],
    "mixed": [("png", pillow(np.uint8)), ("png", pillow(np.uint16, 16)), ("tif", pillow(np.float32, 1 / 255))],
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_pixels_and_dim_images_stay_dim(pictures, container):
    files = write_folder(pictures, *CONTAINERS[container])
    dataset = load()
    assert (in_order(dataset) == pictures[:, None]).all()
    assert (decode(str(files[1]), (28, 28), True, load().pixel_ranges) == pictures[1]).all()


@pytest.mark.parametrize("write", [pillow(bool), pillow(np.uint8)])
def test_masks_are_black_and_white(pictures, write):
    write_folder(pictures > 30, ("png", write))
    assert (in_order(load())[:, 0] == 255 * (pictures > 30)).all()


def test_test_images_do_not_set_the_scale(pictures):
    files = write_folder(pictures, *CONTAINERS["12 bits"])
    pillow(np.uint16, 257)(files[-1], pictures[0])
    assert (in_order(load())[:-1, 0] == pictures[:-1]).all()


def test_a_hot_pixel_stops_the_run_until_the_range_is_given(pictures):
    hot = pictures.astype(int) * 4
    hot[0, 0, 0] = 65535
    write_folder(hot, ("png", pillow(np.uint16)))
    with pytest.raises(DataError, match=r"dataset.pixel_range=\[0,10"):
        load()
    assert (in_order(load(pixel_range=[0, 1023]))[1:, 0] == pictures[1:]).all()
    with pytest.raises(ConfigError, match="black the lower"):
        load(pixel_range=[5, 5])


def test_inputs_that_all_come_out_alike_stop_the_run(pictures):
    write_folder(pictures, *CONTAINERS["12 bits"])
    truncated = (pictures / 256).astype(np.uint8)
    np.savez("black.npz", x=truncated, y=np.arange(20) % 2)
    items = list(zip(truncated, np.arange(20) % 2, strict=True))
    for read in (lambda: load(pixel_range=[5000, 6000]), lambda: npz("black.npz"), lambda: from_torch(items)):
        with pytest.raises(DataError, match=r"All 16 training inputs .* come out alike"):
            read()


@pytest.mark.parametrize(
    ("write", "cause"), [(pillow(np.float32, offset=np.nan), "NaN"), (rgb_tiff16("<", planar=True), "plane by plane")]
)
def test_a_file_that_would_be_misread_is_named(pictures, write, cause):
    write_folder(pictures, ("tif", write))
    with pytest.raises(DataError, match=f"00.tif .*{cause}"):
        load()


def test_a_cache_of_another_version_is_rebuilt(pictures, monkeypatch):
    write_folder(pictures, *CONTAINERS["12 bits"])
    with monkeypatch.context() as patch:
        patch.setattr(image_cache, "_VERSION", 1)
        patch.setattr(image_source, "decode", lambda *arguments: decode(*arguments) // 16)
        assert in_order(load()).max() == 15
    assert in_order(load()).max() == 255
    assert len(list(Path("cache").rglob("*.npy"))) == 1


ARRAYS = {
    "12 bits": lambda x: x.astype(np.uint16) * 16,
    "signed": lambda x: x.astype(np.int16) * 12 - 1024,
    "floats to 255": lambda x: x * 0.999,
    "whole floats": lambda x: x * 257.0,
    "4 bits": lambda x: x // 16,
}


def split_arrays(x):
    test = np.arange(20) % 10 >= 8
    y = np.arange(20) // 10
    return {"x_train": x[~test], "y_train": y[~test], "x_test": x[test], "y_test": y[test]}


def seen_by_model(result, given):
    seen = []
    with result.model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        result.predict(given)
    return seen[0]


def train_on(dataset):
    return load_run(quick_run(ClassSplit(dataset, 1, setting="class"), Naive(), train={"steps": 1}).folder)


@pytest.mark.parametrize("kind", ARRAYS)
def test_arrays_of_images_reach_the_model_from_0_to_1_in_training_and_in_predict(pictures, kind):
    stored = ARRAYS[kind](pictures)
    dataset = from_arrays(split_arrays(stored))
    inputs = as_float(torch.from_numpy(in_order(dataset)))
    assert np.abs(inputs[:, 0].numpy() - pictures / 255).max() < (0.06 if kind == "4 bits" else 0.005)
    result = train_on(dataset)
    torch.testing.assert_close(seen_by_model(result, stored[1:2]), inputs[1:2])
    torch.testing.assert_close(seen_by_model(result, dataset.train.x), as_float(dataset.train.x))


def test_predict_scales_a_dim_file_or_array_as_training_did(pictures):
    files = write_folder(pictures, *CONTAINERS["12 bits"])
    result = train_on(load())
    expected = torch.from_numpy(pictures[1:2, None]) / 255
    for given_as in (files[1:2], pictures[1:2].astype(np.uint16) * 16, pictures[1:2]):
        torch.testing.assert_close(seen_by_model(result, given_as), expected)


def test_a_model_of_deep_arrays_scales_files_as_it_did_those(pictures):
    files = write_folder(pictures, *CONTAINERS["thermal"])
    result = train_on(from_arrays(split_arrays(pictures.astype(np.uint16) * 3 + 29000)))
    torch.testing.assert_close(seen_by_model(result, files[1:2]), torch.from_numpy(pictures[1:2, None]) / 255)


def test_a_model_of_bytes_takes_deeper_images_only_where_their_scale_is_plain(pictures):
    result = train_on(from_arrays(split_arrays(pictures)))
    pillow(np.uint16, 257)("full.png", pictures[0])
    pillow(np.uint16, 16)("twelve.png", pictures[0])
    torch.testing.assert_close(seen_by_model(result, ["full.png"]), seen_by_model(result, pictures[:1]))
    with pytest.raises(DataError, match="not known which value is white"):
        result.predict(["twelve.png"])
    with pytest.raises(DataError, match="trained on values from 0 to 255"):
        result.predict(pictures.astype(np.uint16) * 16)


def test_other_numbers_are_used_as_they_are(pictures):
    standardised = (pictures - 30.0) / 70
    flat = pictures.reshape(20, -1) * 16.0
    for x, bounds in [(standardised, None), (flat, None), (pictures * 16.0, (0, 1))]:
        assert (in_order(from_arrays(split_arrays(x), pixel_range=bounds)).ravel() == np.float32(x).ravel()).all()


def test_normalising_in_the_files_own_units_is_refused(pictures):
    scenario = ClassSplit(from_arrays(split_arrays(pictures * 16.0)), 1, normalize=(500, 1200))
    with pytest.raises(ConfigError, match=r"scenario\.normalize applies to pixels that are scaled"):
        quick_run(scenario, Naive())


def test_a_torch_dataset_of_palette_images_gives_their_colours(pictures):
    images = [Image.fromarray(255 - grey) for grey in pictures]
    for image in images:
        image.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    items = list(zip(images, np.arange(20) // 10, strict=True))
    assert (from_torch(items, items).train.x.numpy() == pictures[:, None]).all()
    with pytest.raises(DataError, match="Item 1 of list holds uint16, and item 0 holds uint8"):
        from_torch([(pictures[0], 0), (pictures[1].astype(np.uint16), 1)])


@given(st.integers(-(2**20), 2**20), st.integers(255, 2**20))
def test_any_range_keeps_at_least_half_of_the_levels_in_order(low, span):
    levels = to_bytes(np.linspace(low, low + span, 2000), deep_range(low, low + span)).astype(int)
    assert (np.diff(levels) >= 0).all()
    assert len(np.unique(levels)) >= 128
