"""Every folder of a set of images is read, named in a note, or stops the run."""

from pathlib import Path

import pytest
from PIL import Image

from cl_bench.data import image_folder
from cl_bench.errors import DataError

TRAIN = {"train/a": 10, "train/b": 10}


def load(counts, **options):
    for shade, (folder, count) in enumerate(counts.items()):
        Path("set", folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            Image.new("RGB", (4, 4), (200, shade, number)).save(f"set/{folder}/{number}.png")
    return image_folder("set", data_dir="cache", **options)


def split(name, count):
    return {f"{name}/a": count, f"{name}/b": count}


@pytest.mark.parametrize(
    ("counts", "options", "sizes", "note"),
    [
        (TRAIN | split("eval", 3), {}, (20, 6), ""),
        (TRAIN | split("val", 3) | split("test", 4), {}, (20, 8), "val is not used"),
        (TRAIN | split("val", 3) | split("test", 4), {"test_folder": "val/"}, (20, 6), "test is not used"),
        (TRAIN | split("val", 3) | {"test/images": 5}, {}, (20, 6), "test has no folders of classes"),
        (TRAIN | {"test": 5}, {}, (16, 4), "test has no folders of classes"),
        (TRAIN | split("test", 3) | split("extra", 1), {}, (20, 6), "extra is not used"),
        (TRAIN | split("2024", 3), {"test_folder": 2024}, (20, 6), ""),
        (TRAIN | {"train": 3}, {}, (16, 4), "3 images are in no class's folder"),
        ({"car": 10, "train": 10, ".": 2}, {}, (16, 4), "2 images are in no class's folder"),
    ],
)
def test_what_is_left_out_is_named(counts, options, sizes, note, capsys):
    dataset = load(counts, **options)
    assert (len(dataset.train), len(dataset.test)) == sizes
    notes = capsys.readouterr().err.splitlines()
    assert [note in line for line in notes] == ([True] if note else [])


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (TRAIN | split("holdout", 3), {}, "dataset.test_folder=holdout"),
        (TRAIN | split("val", 3), {"test_folder": "dev"}, r"dev is not a folder beside .*\(val\)"),
        ({"train": 5, "test": 5}, {}, "have no classes"),
        ({"a": 5, "b": 5} | split("test", 2), {}, "both beside test and within it"),
        ({"a": 5, "b": 5}, {"test_folder": "b"}, "has no train folder"),
    ],
)
def test_an_unclear_layout_stops(counts, options, message):
    with pytest.raises(DataError, match=message):
        load(counts, **options)


def tiny_imagenet(annotations):
    Path("set/val").mkdir(parents=True)
    Path("set/val/val_annotations.txt").write_bytes(annotations.encode())
    return load({"train/n01/images": 4, "train/n02/images": 4, "val/images": 3, "test/images": 2})


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n\r\n")])
def test_tiny_imagenet_is_tested_on_its_annotated_validation_images(start, end):
    lines = [f"{number}.png\t{name}\t0\t32\t44\t62{end}" for number, name in enumerate(["n02", "n01", "n02"])]
    dataset = tiny_imagenet(start + "".join(lines))
    assert (dataset.classes, len(dataset.train)) == (["n01", "n02"], 8)
    assert dict(zip(dataset.test.x[:, 2, 0, 0].tolist(), dataset.test.y.tolist(), strict=True)) == {0: 1, 1: 0, 2: 1}


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ("0.png\tn01\n1.png\tn02\n", "does not give the class of .*2.png"),
        ("0.png\tn01\n1.png\tn02\n2.png\tn02\n3.png\tn01\n", "lists 3.png"),
        ("0.png\tn01\n0.png\tn02\n", "Line 2"),
        ("0.png\tn01\n1.png\tn02\n2.png\tn03\n", "has the class 'n03'"),
    ],
)
def test_annotations_must_match_the_images(annotations, message):
    with pytest.raises(DataError, match=message):
        tiny_imagenet(annotations)
