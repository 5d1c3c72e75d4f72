import numpy as np
import pytest
import torch
from helpers import numbered, row_numbers
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import pad
from torchvision.transforms.functional import rotate

from cl_bench.data import from_arrays
from cl_bench.errors import ConfigError
from cl_bench.scenarios import Blurry, ClassSplit, Given, Permuted, Rotated, Samples
from cl_bench.transforms.geometry import crop_and_flip


def test_labels_follow_the_class_order(digits):
    sequence = ClassSplit(digits, tasks=2, class_order=[5, 4, 3, 2, 1, 0, 6, 7, 8, 9]).build()
    assert sequence.task_classes[0] == [5, 4, 3, 2, 1]
    batch = sequence.train[0].load()
    assert batch.label.unique().tolist() == [1, 2, 3, 4, 5]
    assert torch.equal(batch.x[batch.label == 5], digits.train.x[digits.train.y == 5])


@pytest.mark.parametrize(
    ("scenario", "setting", "second_task", "outputs"),
    [
        (ClassSplit, "task", [2, 3], 10),
        (ClassSplit, "class", [2, 3], 10),
        (ClassSplit, "domain", [0, 1], 2),
        (Rotated, "domain", list(range(10)), 10),
        (Rotated, "task", list(range(10, 20)), 30),
        (Permuted, "class", list(range(10, 20)), 50),
    ],
)
def test_outputs_by_setting(digits, scenario, setting, second_task, outputs):
    sequence = scenario(digits, setting=setting).build()
    assert sequence.test[1].y.unique().tolist() == list(sequence.spec.task_outputs[1]) == second_task
    assert sequence.spec.n_outputs == outputs


def test_uneven_and_shuffled_tasks(digits):
    assert list(map(len, ClassSplit(digits, tasks=3).build().task_classes)) == [4, 3, 3]
    shuffled = ClassSplit(digits, shuffle_classes=True)
    assert shuffled.build(1).task_classes == shuffled.build(1).task_classes != shuffled.build(2).task_classes


@pytest.mark.parametrize("angle", [0, 90, 33.3, -200])
def test_training_and_test_data_get_the_same_turn(digits, angle):
    sequence = Rotated(digits, angles=[10, angle]).build()
    assert torch.equal(sequence.train[1].load().x, rotate(digits.train.x.double(), angle).byte())
    assert torch.equal(sequence.test[1].load().x, rotate(digits.test.x.double(), angle).byte())


def test_a_quarter_turn_is_anticlockwise(digits):
    assert torch.equal(Rotated(digits).build().test[1].load().x, digits.test.x.rot90(1, (2, 3)))


def test_a_mixed_batch_gives_each_row_its_own_tasks_transform(digits):
    tasks = [task[:50] for task in Permuted(digits, tasks=3).build().train]
    order = torch.randperm(150)
    expected = torch.cat([task.load().x for task in tasks])[order]
    assert torch.equal(Samples.concatenate(tasks)[order].load().x, expected)
    assert torch.equal(tasks[0].load().x.flatten(1).sort().values, digits.train.x[:50].flatten(1).sort().values)


def test_tasks_share_the_data_sets_memory(digits):
    assert {task.source.data_ptr() for task in Rotated(digits, tasks=20).build().train} == {digits.train.x.data_ptr()}


@pytest.mark.parametrize("scenario", [ClassSplit, Blurry, Permuted])
def test_validation_of_sorted_data_is_stratified_and_never_trained_on(scenario):
    sequence = scenario(numbered([500] * 5), validation=0.05, setting="class").build()
    trained = {row for task in sequence.train for row in row_numbers(task.load().x)}
    held_out = {row for task in sequence.test for row in row_numbers(task.load().x)}
    assert np.bincount([row // 500 for row in held_out]).tolist() == [25] * 5
    assert trained == set(range(2500)) - held_out
    assert sequence.evaluated_on == "validation"


def test_the_cap_is_stratified_and_spares_the_test_data(digits):
    sequence = ClassSplit(digits, samples_per_task=50).build()
    assert sequence.train[0].label.bincount().tolist() == [25, 25]
    assert len(sequence.test[0]) == 200


@given(st.integers(0, 1000))
def test_each_augmented_image_is_a_crop_of_its_own_original(seed):
    images = torch.randint(1, 256, (12, 2, 9, 7), dtype=torch.uint8, generator=torch.Generator().manual_seed(seed))
    draws = []
    for padded, result in zip(pad(images, (4,) * 4), crop_and_flip(images, np.random.default_rng(seed)), strict=True):
        crops = {(top, left): padded[:, top : top + 9, left : left + 7] for top in range(9) for left in range(9)}
        [draw] = [
            (at, flip)
            for at, crop in crops.items()
            for flip in (0, 1)
            if torch.equal(crop.flip(2) if flip else crop, result)
        ]
        draws.append(draw)
    assert len(set(draws)) > 6


def test_blurry_blends_only_neighbours_and_keeps_every_sample():
    sequence = Blurry(numbered([400] * 5), blur=0.5).build()
    assert sorted(row for task in sequence.train for row in row_numbers(task.load().x)) == list(range(2000))
    middle = sequence.train[2].label
    assert set(middle.tolist()) == {1, 2, 3}
    assert (middle == 2).float().mean() == pytest.approx(0.75, abs=0.05)
    assert middle[:100].float().mean() < middle[-100:].float().mean()
    assert not sequence.spec.boundaries


@pytest.mark.parametrize(
    ("labels", "setting"), [([0, 1, 0, 1], "domain"), ([0, 1, 2, 3], "class"), ([0, 1, 1, 2], "class")]
)
def test_given_tasks_choose_their_setting_and_keep_their_classes(labels, setting):
    arrays = {"x": np.zeros((4, 2)), "y": labels, "task": ["a", "a", "b", "b"]}
    sequence = Given(from_arrays({f"{k}_{s}": v for k, v in arrays.items() for s in ("train", "test")})).build()
    assert (sequence.spec.setting, sequence.task_names) == (setting, ["a", "b"])
    assert sequence.train[1].y.tolist() == labels[2:]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: ClassSplit(data, tasks=11), "only 10 classes"),
        (lambda data: ClassSplit(data, tasks=[6, 6]), "asks for 12"),
        (lambda data: ClassSplit(data, tasks=0), "tasks=0"),
        (lambda data: ClassSplit(data, tasks=3, setting="domain").build(), "equally many"),
        (lambda data: ClassSplit(data, class_order=[1, 1]), "each class once"),
        (lambda data: ClassSplit(data, validation=1), "validation=1"),
        (lambda data: ClassSplit(data, validation=1e-4).build(), "no validation samples"),
        (lambda data: Rotated(data, angles=[0, 5], tasks=4), "disagrees"),
        (lambda data: Rotated(numbered([5, 5])), "needs images"),
        (lambda data: Permuted(data, tasks=10**9), "less than or equal to 1000"),
        (lambda data: Blurry(data, setting="task"), "no task setting"),
        (lambda data: Given(data), "which task"),
    ],
)
def test_bad_scenarios(digits, make, message):
    with pytest.raises(ConfigError, match=message):
        make(digits)


@pytest.mark.parametrize(("setting", "tasks"), [("task", 4), ("task", [3, 1]), ("domain", 4)])
def test_a_task_with_nothing_to_choose_from_is_refused(setting, tasks):
    with pytest.raises(ConfigError, match="any model would score 100%"):
        ClassSplit(numbered([5] * 4), tasks, setting=setting).build()
    assert ClassSplit(numbered([5] * 4), tasks, setting="class").build().spec.n_outputs == 4


def test_any_number_of_tasks_draws_its_angles(digits):
    assert Rotated(digits).build().task_names == ["0°", "90°", "180°"]
    assert Rotated(digits, tasks=3).build(0).task_names != Rotated(digits, tasks=3).build(1).task_names
    assert Rotated(digits, [10, 20], tasks=2).build().task_names == ["10°", "20°"]


def test_a_small_task_of_unsplit_arrays_gets_its_share_of_test_rows():
    task = np.repeat(np.arange(21), [800] + [10] * 20)
    dataset = from_arrays({"x": np.zeros((1000, 2)), "y": np.arange(1000) % 2, "task": task})
    assert np.bincount(dataset.test.task).tolist() == [160] + [2] * 20


@pytest.mark.parametrize(
    "names",
    [
        ["week 1", "week 2", "week 10"],
        ["Jan", "February", "Apr", "Sept"],
        ["Q4 2023", "Q1 2024", "Q2 2024"],
        ["2023-12-31", "2024-01-02", "2024-01-10"],
        ["-1.5", "0.25", "0.5", "10"],
        ["after", "before", "may be"],
    ],
)
def test_named_tasks_come_in_the_order_that_a_reader_expects(names):
    task = np.repeat(names, 20)
    x = np.repeat(np.arange(len(names), dtype=float), 20)
    sequence = Given(from_arrays({"x": x, "y": np.arange(len(x)) % 2, "task": task})).build()
    assert sequence.task_names == names
    assert [part.load().x.unique().item() for part in sequence.train] == list(range(len(names)))
