import gc
import pickle
import shutil
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import numbered, quick_run, row_numbers, weights
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

from cl_bench import load_run
from cl_bench.data import MemoryMap, Source, Split, from_arrays, image_cache, image_folder
from cl_bench.data.image_source import ImageFiles
from cl_bench.errors import ConfigError, DataError
from cl_bench.scenarios import ClassSplit, Permuted, Rotated, Samples, Spec
from cl_bench.strategies import Naive, Replay

load = partial(image_folder, "images", data_dir="cache")


@pytest.fixture
def files():
    """Four classes of noise, most of it square."""
    rng = np.random.default_rng(0)
    paths = [Path("images", str(row % 4), f"{row}.png") for row in range(80)]
    for row, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        shape = [(12, 12), (12, 12), (6, 24)][row % 3]
        Image.fromarray(rng.integers(256, size=(*shape, 3), dtype=np.uint8)).save(path)
    return paths


def readers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("cl_bench-reader")]


class Counted(Source):
    dtype = torch.int64

    def __init__(self, length, workers):
        self.shape = (length, 1)
        self.workers = workers
        self.rows_read = []

    def read(self, rows):
        self.rows_read += rows.tolist()
        return torch.tensor(rows)[:, None]


def view_of(source):
    return Samples(source, torch.arange(len(source)), torch.zeros(len(source), 4, dtype=torch.int64), (None,), 0)


@given(st.lists(st.integers(0, 99), max_size=150), st.integers(1, 70), st.integers(0, 5))
def test_batches_come_in_order_with_any_number_of_workers(rows, size, workers):
    data = view_of(Counted(100, workers))[torch.tensor(rows, dtype=torch.int64)]
    expected = [rows[start : start + size] for start in range(0, len(rows), size)]
    assert [batch.x[:, 0].tolist() for batch in data.batches(size)] == expected
    assert data.load().x[:, 0].tolist() == rows
    assert not readers()


def test_workers_read_a_little_ahead_and_end_with_an_abandoned_iterator():
    source = Counted(1000, workers=2)
    batches = view_of(source).batches(10)
    next(batches)
    for _ in range(500):
        if len(source.rows_read) < 30:
            threading.Event().wait(0.01)
    assert sorted(source.rows_read) == list(range(30))
    assert readers()
    del batches
    assert not readers()


def test_every_way_of_reading_a_folder_gives_the_same_run(files, monkeypatch):
    datasets = [load(cache=False, workers=0), load(cache=False, workers=3)]
    assert not list(Path("cache").rglob("*.npy"))
    datasets.append(load())
    monkeypatch.setattr(image_cache, "LARGEST_TENSOR", 0)
    datasets.append(load())
    assert [type(dataset.train.x) for dataset in datasets] == [ImageFiles, ImageFiles, torch.Tensor, MemoryMap]
    assert len({dataset.fingerprint for dataset in datasets}) == 1
    scenarios = [pickle.loads(pickle.dumps(ClassSplit(dataset, 2, augment=True))) for dataset in datasets]
    first, *others = (quick_run(one, Replay(10), train={"epochs": 2, "batch_size": 8}) for one in scenarios)
    for result in others:
        assert torch.equal(weights(result), weights(first))
        assert result.record["accuracy_matrix"] == first.record["accuracy_matrix"]
    assert not readers()


def test_a_folder_too_large_for_the_disk_is_decoded_on_demand(files, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert isinstance(load().train.x, ImageFiles)
    with pytest.raises(DataError, match=r"dataset\.cache=false"):
        load(cache=True)


def test_a_damaged_file_is_found_before_training_and_a_changed_one_during_it(files):
    data = ClassSplit(load(cache=False), 1).build()
    everything = Samples.concatenate([*data.train, *data.test])
    shutil.copy(files[1], files[0])
    with pytest.raises(DataError, match=r"0/0\.png has changed"):
        list(everything.batches(7))
    files[0].write_bytes(files[1].read_bytes()[:99])
    with pytest.raises(DataError, match=r"0/0\.png cannot be read"):
        load(cache=False)
    assert not readers()


def test_a_memory_map_is_pickled_as_its_path_and_outlives_its_file(digits):
    np.save("x.npy", digits.train.x.numpy())
    mapped = replace(digits, train=Split(MemoryMap("x.npy"), digits.train.y))
    assert mapped.fingerprint == digits.fingerprint
    pickled = pickle.dumps(MemoryMap("x.npy", 100, 200))
    assert len(pickled) < 1000
    part = pickle.loads(pickled)
    Path("x.npy").unlink()
    gc.collect()
    assert torch.equal(part[:], digits.train.x[100:200])
    assert torch.equal(Rotated(mapped).build().train[1].load().x, Rotated(digits).build().train[1].load().x)


@pytest.mark.parametrize("array", [np.array(["a"]), np.ones((2, 3), order="F"), np.array([None]), np.array(1), None])
def test_a_file_that_cannot_be_mapped_is_named(array):
    Path("x.npy").touch()
    if array is not None:
        np.save("x.npy", array)
    with pytest.raises(DataError, match=r"x\.npy"):
        MemoryMap("x.npy")


def test_views_of_different_sources_join_with_their_own_transforms(digits):
    sequence = Permuted(digits, tasks=2).build()
    parts = [sequence.train[0][:30], sequence.test[1][:30], Permuted(digits).build(seed=1).train[1][:30]]
    order = torch.randperm(90, generator=torch.Generator().manual_seed(0))
    joined = Samples.concatenate(parts)[order].load()
    assert torch.equal(joined.x, torch.cat([part.load().x for part in parts])[order])
    assert torch.equal(joined.tags, torch.cat([part.tags for part in parts])[order])
    with pytest.raises(ValueError, match="one shape and type"):
        Samples.concatenate([parts[0], ClassSplit(numbered([5] * 4), 2).build().train[0]])


def test_a_task_joins_stored_rows_without_being_loaded(digits):
    first, second = (task[:40] for task in Rotated(digits, angles=[30, 60]).build().train)
    pooled = second.join(first[:9].load())
    expected = second.load().join(first[:9].load())
    assert pooled.only_task is None
    assert torch.equal(torch.cat([batch.x for batch in pooled.batches(7)]), expected.x)
    assert torch.equal(pooled.tags, expected.tags)

    source = Counted(50, workers=2)
    data = view_of(source).join(view_of(torch.tensor([[-1]])).load())
    assert source.rows_read == []
    assert data[torch.tensor([50, 3])].load().x.tolist() == [[-1], [3]]


def test_targets_follow_their_rows_into_a_pool():
    task = ClassSplit(numbered([5] * 4), 2).build().train[0]
    task = replace(task, target=task.load().x * 2)
    batch = task.join(task[:3].load())[torch.arange(12, -1, -1)].load()
    assert row_numbers(batch.y) == row_numbers(batch.x * 2)


def test_whole_pictures_keep_their_edges(files):
    wide = np.asarray(Image.open(files[2])).transpose(2, 0, 1)
    crops = {"train_transform": {"resized_crop": 8}, "eval_transform": [{"resize": 8}, {"centre_crop": 8}]}
    with pytest.raises(ConfigError, match=r"dataset\.fit=whole"):
        ClassSplit(load(), 2, **crops).build()
    assert ClassSplit(load(fit="crop"), 2, **crops).build().spec.input_shape == (3, 12, 12)

    dataset = load(fit="whole", size=24)
    row = ImageFiles([str(files[2])], dataset.input_shape, None, whole=True)[:]
    stretching = ClassSplit(dataset, 2, eval_transform={"resize": [6, 24]}).build().spec
    assert np.array_equal(stretching.prepare(row)[0].mul(255).round(), wide)

    result = quick_run(ClassSplit(dataset, 2, setting="class", **crops), Replay(10), train={"steps": 3})
    scores = load_run(result.folder).decision_function(files[2:3])
    assert np.allclose(scores, result.model.eval()(row).numpy(force=True))
    for scenario, message in [
        (ClassSplit(dataset, 2), "eval_transform must give them one"),
        (ClassSplit(dataset, 2, eval_transform={"resize": 8}), "eval_transform"),
        (Rotated(dataset, **crops), r"dataset\.fit=crop"),
    ]:
        with pytest.raises(ConfigError, match=message):
            scenario.build()


@pytest.mark.parametrize("shape", [(6,), (2, 3)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_tokens_reach_an_embedding_as_they_are(shape, dtype):
    y = np.arange(200) % 4
    ids = (60 * y[:, None] + np.random.default_rng(0).integers(3, size=(200, 6))).astype(dtype).reshape(-1, *shape)
    scenario = ClassSplit(from_arrays({"x": ids, "y": y}, kind="tokens"), 1, setting="class")
    batch = scenario.build().train[0].load()
    assert (batch.x.dtype, batch.x.shape[1:], batch.x.max()) == (torch.int64, shape, 182)

    def model():
        return nn.Sequential(nn.Embedding(183, 8), nn.Flatten(), nn.Linear(48, 4))

    result = quick_run(scenario, Naive(), model, train={"steps": 30}, optimizer=partial(torch.optim.Adam, lr=0.05))
    assert result.learner.spec.input_kind == "tokens"
    assert load_run(result.folder, model).predict(ids).tolist() == y.tolist()


def test_tokens_are_never_treated_as_other_inputs():
    arrays = {"x": np.arange(40).reshape(20, 2) + 2**24, "y": np.arange(20) % 4}
    dataset = from_arrays(arrays, kind="tokens")
    assert torch.cat([dataset.train.x, dataset.test.x]).unique().tolist() == arrays["x"].flatten().tolist()
    for options in [{"augment": True}, {"normalize": (0, 1)}]:
        with pytest.raises(ConfigError, match="holds tokens"):
            ClassSplit(dataset, 2, **options)
    with pytest.raises(ConfigError, match="cannot take this data's inputs"):
        quick_run(ClassSplit(dataset, 2), Naive())
    with pytest.raises(DataError, match="whole numbers"):
        from_arrays(arrays | {"x": arrays["x"] / 2}, kind="tokens")


def test_bytes_that_are_numbers_are_not_scaled():
    x = np.arange(240, dtype=np.uint8).reshape(20, 3, 4)
    dataset = from_arrays({"x": x, "y": np.arange(20) % 4}, kind="numbers")
    assert max(dataset.train.x.max(), dataset.test.x.max()) == 239
    result = quick_run(ClassSplit(dataset, 2), Naive(), train={"steps": 1})
    assert np.array_equal(result.decision_function(x, 0), result.decision_function(x.astype(np.float32), 0))


@pytest.mark.parametrize(("pixels", "kind"), [(True, "pixels"), (False, "numbers")])
def test_a_stored_spec_without_a_kind_has_one(pixels, kind):
    spec = Spec("class", (1, 2, 2), ((0, 1),), 2, 1, torch.device("cpu"), pixels=pixels)
    assert (spec.input_kind, spec.model_input_shape) == (kind, (1, 2, 2))
