import os
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import quick_run, records
from PIL import Image
from torch.utils.data import TensorDataset

from cl_bench import load_run
from cl_bench.data import from_arrays, from_torch, image_folder, image_source
from cl_bench.errors import ConfigError, DataError
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Naive


def save(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


@pytest.fixture
def folder(digits):
    for split, name in [(digits.train, "Train"), (digits.test, "test")]:
        for row in range(0, len(split), 20):
            save(f"images/{name}/{split.y[row] + 5}/{row:04}.PNG", Image.fromarray(split.x[row, 0].numpy()))
    for stray in (
        "images/.DS_Store",
        "images/Train/5/.DS_Store",
        "images/Train/5/._0000.PNG",
        "images/Train/5/Thumbs.db",
    ):
        Path(stray).write_text("not an image")
    return "images"


def load(path="images", **options):
    return image_folder(path, data_dir="cache", **options)


def test_images_come_back_exactly_with_numbered_classes_in_order(folder, digits):
    dataset = load()
    assert dataset.classes == list(range(5, 15))
    assert torch.equal(dataset.train.x, digits.train.x[::20])
    assert dataset.test.y.tolist() == digits.test.y[::20].tolist()
    assert [len(split) for split in (load("images/Train").train, load("images/Train").test)] == [160, 40]


def test_the_cache_is_used_and_notices_changed_files(folder, monkeypatch):
    first = load()
    with monkeypatch.context() as patch:
        patch.setattr(image_source, "decode", None)
        assert load().fingerprint == first.fingerprint
    changed = Path("images/Train/5/0000.PNG")
    before = changed.stat()
    save(changed, Image.new("L", (28, 28), 9))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load().train.x[0].unique().tolist() == [9]
    changed.unlink()
    assert len(load().train) == 199
    assert len(list(Path("cache").rglob("*.npy"))) == 1


def test_mixed_sizes_modes_and_orientations():
    sideways = Image.new("RGB", (6, 8), "blue")
    sideways.paste("red", (0, 0, 6, 4))
    exif = sideways.getexif()
    exif[0x0112] = 6
    images = {
        "a.png": Image.new("L", (8, 6), 100),
        "b.png": Image.new("RGBA", (80, 90), (0, 0, 0, 0)),
        "c.png": Image.fromarray(np.full((6, 8), 100 * 257, np.uint16)),
        "d.gif": Image.new("RGB", (8, 6), "red").convert("P"),
    }
    for split in ("train", "val"):
        for name, image in images.items():
            save(f"images/{split}/car/{name}", image)
        Path(f"images/{split}/train/nested").mkdir(parents=True)
        sideways.save(f"images/{split}/train/nested/e.png", exif=exif)
    dataset = load()
    assert (dataset.classes, dataset.input_shape) == (["car", "train"], (3, 6, 8))
    assert dataset.train.x[:, :, 0, 0].tolist() == [[100] * 3, [255] * 3, [100] * 3, [255, 0, 0], [0, 0, 255]]
    assert load(size=4).input_shape == (3, 4, 4)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda: Path("images/Train/6/cut.png").write_bytes(Path("images/Train/5/0000.PNG").read_bytes()[:99]),
            "6/cut.png cannot be read",
        ),
        (lambda: Path("images/Train/6/text.jpg").write_text("hello"), "6/text.jpg cannot be read"),
        (lambda: Path("images/Train/empty").mkdir(), "empty has no images"),
        (lambda: save("images/test/new/a.png", Image.new("L", (2, 2))), "has the class 'new'"),
        (lambda: Path("images").rename("moved"), "Check dataset.path"),
    ],
)
def test_bad_folders_name_the_file(folder, spoil, message):
    spoil()
    with pytest.raises(DataError, match=message):
        load()
    assert not list(Path("cache").rglob("*.npy*"))


def test_a_cache_that_would_not_fit_is_refused_before_decoding(folder):
    with pytest.raises(DataError, match=r"Lower dataset\.size"):
        load(size=10**6)


def test_an_image_folder_from_the_command_line(cli, folder):
    assert (
        cli(
            "scenario=split",
            "dataset=image_folder",
            "dataset.path=images",
            "model=cnn",
            "data_dir=cache",
            "figures=false",
        )[0]
        == 0
    )
    assert records()[0]["tasks"][4]["classes"] == [13, 14]


def test_torch_datasets(digits):
    train, test = (TensorDataset(split.x, torch.from_numpy(split.y)) for split in (digits.train, digits.test))
    assert from_torch(train, test).fingerprint == digits.fingerprint
    with pytest.raises(DataError, match="Item 1 of list has shape"):
        from_torch([(torch.zeros(2), 0), (torch.zeros(3), 1)])


def test_any_dataset_and_module_by_target(cli):
    data = [
        "dataset=custom",
        "dataset._target_=torchvision.datasets.FakeData",
        "+dataset.size=60",
        "+dataset.image_size=[3,32,32]",
    ]
    model = ["model=custom", "model._target_=torchvision.models.shufflenet_v2_x0_5"]
    status, _, error = cli("scenario=split", "scenario.tasks=2", *data, *model, "figures=false")
    assert status == 0, error
    assert records()[0]["metrics"]["parameters"] == 341_792 + 10 * 1025


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
def test_predict_reads_an_array_as_training_did(digits, dtype):
    train, test = (split.x[:, 0].numpy().astype(dtype) for split in (digits.train, digits.test))
    dataset = from_arrays({"x_train": train, "y_train": digits.train.y, "x_test": test, "y_test": digits.test.y})
    result = quick_run(ClassSplit(dataset, 1, setting="class", normalize=(0.5, 0.5)), Naive())
    right = load_run(result.folder).predict(test).numpy() == digits.test.y
    assert right.mean() == result.metrics["average_accuracy"]


def write_digits(root, digits, folder_of_row):
    for row in range(0, len(digits.test), 10):
        (folder := root / folder_of_row(row)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits.test.x[row, 0].numpy()).save(folder / f"{row}.png")


def test_split_folders_under_other_names_are_not_taken_for_classes(digits, tmp_path):
    write_digits(tmp_path / "set", digits, lambda row: f"seg_{'train' if row % 20 else 'test'}/{digits.test.y[row]}")
    with pytest.raises(DataError, match="seg_test and seg_train both hold the folders 0 and 1"):
        image_folder(tmp_path / "set", data_dir=tmp_path)


def test_predict_takes_image_files(digits, tmp_path):
    write_digits(tmp_path / "set", digits, lambda row: str(digits.test.y[row]))
    result = quick_run(ClassSplit(image_folder(tmp_path / "set", data_dir=tmp_path), 1), Naive(), train={"epochs": 20})
    loaded, files = load_run(result.folder / "results.json"), list(tmp_path.glob("set/*/*.png"))
    assert torch.equal(loaded.predict(files, 0), result.predict(digits.test.x[[int(file.stem) for file in files]], 0))
    with pytest.raises(ConfigError, match="a list of image files"):
        loaded.predict([object()], 0)
