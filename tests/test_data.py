import hashlib
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import datasets

from cl_bench.data import cifar10, from_arrays, mnist, mnist_5k, npz
from cl_bench.data.stratify import stratified_mask
from cl_bench.errors import DataError


def test_mnist_5k_has_a_fixed_stratified_split(digits):
    assert np.bincount(digits.train.y).tolist() == [400] * 10
    assert np.bincount(digits.test.y).tolist() == [100] * 10
    assert (digits.train.x.dtype, digits.input_shape) == (torch.uint8, (1, 28, 28))
    assert mnist_5k().fingerprint == digits.fingerprint
    assert len(torch.cat([digits.train.x, digits.test.x]).unique(dim=0)) == 5000


def test_full_mnist(real_data):
    full = mnist(real_data("MNIST").parent, download=False)
    assert (len(full.train), len(full.test), int((full.test.y == 0).sum())) == (60000, 10000, 980)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.integers(0, 400))
def test_stratified_subsets_keep_each_share_to_within_one_row(sizes, count):
    labels = np.repeat(range(len(sizes)), sizes)
    chosen = np.bincount(labels[stratified_mask(labels, count, np.random.default_rng(0))], minlength=len(sizes))
    assert chosen.sum() == min(count, len(labels))
    assert np.abs(chosen - np.array(sizes) * chosen.sum() / len(labels)).max() < 1


def write_idx(folder, digits):
    folder.mkdir(parents=True)
    for prefix, split in [("train", digits.train), ("t10k", digits.test)]:
        images = struct.pack(">4i", 2051, len(split), 28, 28) + split.x.numpy().tobytes()
        labels = struct.pack(">2i", 2049, len(split)) + split.y.astype(np.uint8).tobytes()
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(images)
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(labels)


def test_without_download_the_message_says_where_the_files_go(tmp_path):
    with pytest.raises(DataError, match=r"download=false.*data_batch_1.*cifar-10-batches-py"):
        cifar10(tmp_path, download=False)


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: b"", lambda data: b"<html>" + data])
@pytest.mark.parametrize("name", ["train-images-idx3-ubyte", "t10k-labels-idx1-ubyte"])
def test_damaged_mnist_is_named(tmp_path, digits, name, damage):
    write_idx(tmp_path / "MNIST/raw", digits)
    path = tmp_path / "MNIST/raw" / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match="MNIST/raw are damaged"):
        mnist(tmp_path, download=False)


IMAGES = np.random.default_rng(0).integers(256, size=(20, 3, 6, 5), dtype=np.uint8)
LABELS = np.arange(20) % 2
CLEAN = {"x_train": IMAGES[:14], "y_train": LABELS[:14], "x_test": IMAGES[14:], "y_test": LABELS[14:]}


def changed(prefix, change):
    return {key: change(value) if key.startswith(prefix) else value for key, value in CLEAN.items()}


@pytest.mark.parametrize(
    "arrays",
    [
        changed("x", lambda x: x.transpose(0, 2, 3, 1)),
        changed("x", lambda x: x.astype(np.float64)),
        changed("x", lambda x: x.astype(">i4")),
        changed("x", np.asfortranarray),
        changed("y", lambda y: y[:, None]),
        changed("y", lambda y: y.astype(np.float32)),
        changed("y", lambda y: y.astype(bool)),
        changed("y", lambda y: np.eye(2)[y]),
        {key.replace("x_", "X_"): value for key, value in CLEAN.items()},
        dict(zip(["train_images", "train_labels", "test_images", "test_labels"], CLEAN.values(), strict=True)),
    ],
)
def test_npz_layouts_give_the_same_data(arrays):
    np.savez_compressed("data.npz", **arrays)
    assert npz("data.npz").fingerprint == from_arrays(CLEAN).fingerprint


def test_npz_keeps_the_users_class_and_group_names():
    np.savez("data.npz", x=IMAGES / 255, y=np.array([b"dog", b"cat"] * 10), group=np.repeat([7, 3], 10))
    dataset = npz("data.npz")
    assert (dataset.classes, dataset.groups, len(dataset.test)) == (["cat", "dog"], [3, 7], 4)
    assert dataset.train.x.dtype == torch.float32


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": IMAGES}, "found arr_0"),
        ({**CLEAN, "y_train": LABELS[:3]}, "x_train has 14 rows but y_train has 3"),
        ({**CLEAN, "y_train": np.array([{}] * 14)}, "y_train cannot be read.*not Python objects"),
        ({**CLEAN, "x_test": np.full((6, 3, 6, 5), np.nan)}, "x_test has a NaN.* row 0"),
        ({**CLEAN, "x_test": IMAGES[14:] / 255}, "Scale both alike"),
        ({**CLEAN, "x_test": IMAGES[14:, :, :4]}, "shape"),
        ({**CLEAN, "y_test": LABELS[14:] + 0.5}, "y_test must hold whole numbers.*row 0 is 0.5"),
        ({**CLEAN, "y_test": LABELS[14:] + 1}, "class 2 has test samples but no training"),
        ({**CLEAN, "group_train": LABELS[:14]}, "given for both splits"),
        ({**CLEAN, "train_labels": LABELS[:14]}, "could each be"),
    ],
)
def test_bad_npz_names_the_file_and_the_cause(arrays, message):
    np.savez("data.npz", **arrays)
    with pytest.raises(DataError, match=f"data.npz: .*{message}"):
        npz("data.npz")


def test_truncated_npz():
    np.savez("data.npz", **CLEAN)
    Path("data.npz").write_bytes(Path("data.npz").read_bytes()[:500])
    with pytest.raises(DataError, match="damaged or is not an"):
        npz("data.npz")


def test_cifar_in_torchvisions_layout(tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(20, 3, 32, 32), dtype=np.uint8)
    batch = {"data": images.reshape(20, -1), "labels": [n % 10 for n in range(20)], "label_names": list("abcdefghij")}
    (tmp_path / "cifar-10-batches-py").mkdir()
    (tmp_path / "cifar-10-batches-py/all").write_bytes(content := pickle.dumps(batch))
    for name in ("train_list", "test_list"):
        monkeypatch.setattr(datasets.CIFAR10, name, [["all", hashlib.md5(content).hexdigest()]])
    monkeypatch.setattr(
        datasets.CIFAR10, "meta", {"filename": "all", "key": "label_names", "md5": hashlib.md5(content).hexdigest()}
    )
    loaded = cifar10(tmp_path, download=False)
    assert (loaded.train.x.tolist(), loaded.test.y.tolist()) == (images.tolist(), batch["labels"])
    (tmp_path / "cifar-10-batches-py/all").write_bytes(content[:-1])
    with pytest.raises(DataError, match="are damaged"):
        cifar10(tmp_path, download=False)
