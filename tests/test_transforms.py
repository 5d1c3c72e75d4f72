import copy
import random
from functools import partial

import numpy as np
import pytest
import torch
from helpers import SMALL, Spy, quick_run, records, weights
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import ks_2samp
from torch import nn
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from cl_bench import Strategy, load_run
from cl_bench.data import from_arrays
from cl_bench.errors import ConfigError
from cl_bench.results.identity import experiment_id
from cl_bench.scenarios import ClassSplit, Spec
from cl_bench.strategies import EWC, ICaRL, LwF, Naive, Replay
from cl_bench.transforms import ColourJitter, Flip, Greyscale, ResizedCrop, colour
from cl_bench.transforms.geometry import crop_and_flip

SCR = [
    {"resized_crop": {"scale": [0.2, 1]}},
    "flip",
    {"colour_jitter": {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1, "p": 0.8}},
    {"greyscale": 0.2},
]
SHRINK = {"resize": 14}
ZOOM = [{"resize": 36}, {"centre_crop": 28}]
rng = np.random.default_rng


def pictures(count=8, shape=(3, 12, 10), seed=0):
    return torch.from_numpy(rng(seed).integers(256, size=(count, *shape), dtype=np.uint8))


def spec_of(x=None, **options):
    x = pictures(20) if x is None else x
    return ClassSplit(from_arrays({"x": x.numpy(), "y": np.arange(len(x)) % 4}), 2, **options).build().spec


def few(digits, **options):
    return ClassSplit(digits, [2, 2], setting="class", samples_per_task=40, test_samples_per_task=20, **options)


@given(
    st.integers(0, 999), st.integers(1, 30), st.sampled_from([2, 9, 30, 400]), st.sampled_from(["bilinear", "bicubic"])
)
def test_a_resized_crop_is_torchvisions(seed, height, width, interpolation):
    x = pictures(4, (3, 17, 23), seed) / 255
    crop = ResizedCrop((height, width), interpolation=interpolation)
    boxes = crop.boxes(4, 17, 23, rng(seed)).T.tolist()
    for image, box, ours in zip(x, boxes, crop(x, rng(seed)), strict=True):
        theirs = v2.functional.resized_crop(image, *box, [height, width], InterpolationMode(interpolation))
        torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=0)


@pytest.mark.parametrize(("height", "width"), [(32, 32), (8, 100)])
def test_boxes_are_distributed_as_torchvisions(height, width):
    torch.manual_seed(0)
    image = torch.empty(1, height, width)
    theirs = np.array([v1.RandomResizedCrop.get_params(image, (0.2, 1), (3 / 4, 4 / 3)) for _ in range(1500)]).T
    ours = ResizedCrop(scale=(0.2, 1)).boxes(1500, height, width, rng(0))
    assert min(ks_2samp(one, other).pvalue for one, other in zip(ours, theirs, strict=True)) > 0.01


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
@given(seed=st.integers(0, 999), channels=st.sampled_from([1, 3]))
def test_each_change_of_colour_is_torchvisions(name, seed, channels):
    # Few levels, so that channels often tie.
    x = pictures(4, (channels, 6, 6), seed) // 64 / 3
    amounts = torch.from_numpy(rng(seed).uniform(*(-0.5, 0.5) if name == "hue" else (0, 2), 4)).float()
    ours = getattr(colour, f"adjust_{name}")(x, amounts.view(-1, 1, 1, 1))
    kernel = getattr(v2.functional, f"adjust_{name}")
    theirs = torch.stack([kernel(image, amount) for image, amount in zip(x, amounts.tolist(), strict=True)])
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


def test_jitter_is_distributed_as_torchvisions():
    torch.manual_seed(0)
    x = pictures(1, (3, 2, 2)).repeat(800, 1, 1, 1) / 255
    jitter = v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8)
    theirs = torch.stack([jitter(image) for image in x])
    ours = ColourJitter(0.4, 0.4, 0.4, 0.1, p=0.8)(x, rng(0))
    assert ks_2samp(ours.flatten(1), theirs.flatten(1)).pvalue.min() > 0.001
    assert (ours == x).flatten(1).all(1).float().mean() == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize(
    ("step", "kernel"), [(Flip(0.3), v2.functional.hflip), (Greyscale(0.3), v2.Grayscale(num_output_channels=3))]
)
def test_a_probability_is_drawn_for_each_image(step, kernel):
    x = pictures(400) / 255
    result = step(x, rng(0))
    changed = (result != x).flatten(1).any(1)
    assert changed.float().mean() == pytest.approx(0.3, abs=0.06)
    torch.testing.assert_close(result[changed], kernel(x)[changed])


def test_bicubic_resizing_is_pillows():
    x = pictures(20, (3, 32, 32))
    ours = spec_of(x, eval_transform={"resize": {"size": 224, "interpolation": "bicubic"}}).prepare(x[:1])
    theirs = Image.fromarray(x[0].permute(1, 2, 0).numpy()).resize((224, 224), Image.Resampling.BICUBIC)
    assert np.abs(ours[0].permute(1, 2, 0).numpy() * 255 - np.asarray(theirs)).max() < 2.01


def test_augment_true_is_a_crop_and_a_flip_of_bytes():
    x = pictures()
    for options in [{"augment": True}, {"train_transform": "crop_and_flip"}]:
        spec = spec_of(**options)
        assert spec.augmented
        assert torch.equal(spec.augment(x, rng(3)), crop_and_flip(x, rng(3)))
        assert spec.prepare(x) is x


def noisy(image):
    return image.div_(1 + random.random() + np.random.rand())


@pytest.mark.parametrize(
    "transform",
    [
        SCR,
        v2.Compose([v2.RandomResizedCrop((12, 10)), v2.RandAugment(), v2.ToDtype(torch.float32, scale=True)]),
        v1.Compose([v1.RandomCrop((12, 10), 4), v1.ColorJitter(63 / 255), v1.ToTensor(), v1.RandomErasing()]),
        [v1.ToPILImage(), v1.RandomRotation(90), "flip"],
        [v1.ToTensor(), noisy],
    ],
)
def test_views_are_drawn_per_sample_from_the_given_generator_alone(transform):
    def global_states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()

    before = global_states()
    spec = spec_of(train_transform=transform)
    x = pictures(1).repeat(8, 1, 1, 1)
    stream = rng(0)
    first = spec.augment(x, stream)
    assert not torch.equal(spec.augment(x, stream), first)
    assert len(first.unique(dim=0)) > 5
    assert global_states() == before
    assert torch.equal(x, pictures(1).repeat(8, 1, 1, 1))
    torch.rand(1)
    with torch.autocast("cpu"):
        assert torch.equal(spec.augment(x, rng(0)), first)


@pytest.mark.parametrize(
    "training", [{}, {"augment": True}, {"train_transform": "flip"}, {"train_transform": {"resized_crop": 8}}]
)
def test_training_inputs_come_at_the_models_size(training):
    spec = spec_of(eval_transform=[{"resize": 9}, {"centre_crop": 8}], **training)
    x = spec.augment(pictures(), rng(0))
    assert x.shape[1:] == spec.model_input_shape == (3, 8, 8)
    assert spec.prepare(x) is x
    assert spec.augmented == bool(training)
    assert spec.prepare(pictures(0)).shape == (0, 3, 8, 8)


@pytest.mark.parametrize("transform", [SHRINK, ZOOM], ids=["another size", "the same size"])
@pytest.mark.parametrize("strategy", [EWC, LwF, partial(ICaRL, 20), partial(Replay, 20)])
def test_every_pass_sees_the_evaluation_transform_once(digits, transform, strategy):
    arrays = {}
    spec = few(digits, eval_transform=transform).build().spec
    for name, split in [("train", digits.train), ("test", digits.test)]:
        arrays |= {f"x_{name}": spec.prepare(split.x).numpy(), f"y_{name}": split.y}
    beforehand = quick_run(few(from_arrays(arrays)), strategy(), train={"steps": 3})
    result = quick_run(few(digits, eval_transform=transform), strategy(), train={"steps": 3})
    assert torch.equal(weights(result), weights(beforehand))
    assert result.record["accuracy_matrix"] == beforehand.record["accuracy_matrix"]
    expected = beforehand.decision_function(arrays["x_test"][:9])
    for run in (result, load_run(result.folder)):
        assert np.array_equal(run.decision_function(digits.test.x[:9]), expected)
        assert np.allclose(run.decision_function(digits.test.x[:9] / 255), expected, atol=0.01)


def test_a_memory_keeps_raw_rows(digits):
    result = quick_run(few(digits, train_transform=SCR, eval_transform=SHRINK), Replay(20), train={"steps": 2})
    kept = result.strategies["replay"].memory.contents().x
    assert (kept.dtype, kept.shape[1:]) == (torch.uint8, (1, 28, 28))


class Interrupted(Strategy):
    at = None

    def after_update(self, model, step):
        if (step.task.index, step.index) == Interrupted.at:
            raise InterruptedError


@pytest.mark.parametrize("transform", [SCR, v2.RandomRotation(30)])
def test_a_resumed_run_draws_the_same_views(digits, transform, monkeypatch):
    train = {"steps": 6, "batch_size": 8, "checkpoint_seconds": 1e-9}
    run = partial(quick_run, few(digits, train_transform=transform), Interrupted(), train=train)
    whole = run(output_dir="whole")
    with monkeypatch.context() as patch:
        patch.setattr(Interrupted, "at", (1, 4))
        with pytest.raises(InterruptedError):
            run(output_dir="cut")
    assert torch.equal(weights(run(output_dir="cut", resume=True)), weights(whole))


def test_a_spec_is_rebuilt_from_its_checkpoint(tmp_path):
    spec = spec_of(train_transform=SCR, eval_transform=v1.Compose([v1.Resize(8), v2.CenterCrop(6)]))
    torch.save(spec.plain(), tmp_path / "spec.pt")
    stored = torch.load(tmp_path / "spec.pt", weights_only=True)
    for again in (Spec(**stored, device=spec.device), copy.deepcopy(spec)):
        assert torch.equal(again.augment(pictures(), rng(0)), spec.augment(pictures(), rng(0)))
        assert torch.equal(again.prepare(pictures()), spec.prepare(pictures()))


def test_a_transform_that_cannot_be_stored_is_asked_for_and_checked(digits):
    x = digits.test.x[::50]
    result = quick_run(few(digits, eval_transform=lambda image: 255 - image), Naive(), train={"steps": 2})
    with pytest.raises(ConfigError, match=r"load_run\(folder, eval_transform="):
        load_run(result.folder).predict(x)
    with pytest.raises(ConfigError, match="other inputs"):
        load_run(result.folder, eval_transform=v2.functional.hflip).predict(x)
    again = load_run(result.folder, eval_transform=v2.functional.invert)
    assert np.array_equal(again.decision_function(x), result.decision_function(x))


def test_a_training_transform_is_not_needed_to_predict(digits):
    result = quick_run(few(digits, train_transform=v2.RandomRotation(9)), Naive(), train={"steps": 2})
    assert torch.equal(load_run(result.folder).predict(digits.test.x), result.predict(digits.test.x))


def test_transforms_are_part_of_a_runs_identity(digits):
    def identity(**options):
        return experiment_id(quick_run(few(digits, **options), Naive(), train={"steps": 1}).record)

    choices = [None, Flip(0.1), Flip(0.2), {"flip": 0.3}, v1.Compose([v1.RandomRotation(5)]), v2.RandomRotation(6)]
    found = [identity(train_transform=choice) for choice in choices]
    assert len({*found, identity(eval_transform=ZOOM)}) == len(choices) + 1
    assert identity(train_transform=v1.Compose([v1.RandomRotation(5)])) == found[4]


def test_transforms_from_the_command_line(cli, digits):
    status, _, error = cli(
        *SMALL,
        "train.steps=1",
        "scenario.test_samples_per_task=10",
        "scenario.train_transform=[crop_and_flip,{colour_jitter:{brightness:0.25}},"
        "{_target_:torchvision.transforms.v2.RandomRotation,degrees:10}]",
        "scenario.eval_transform=[{resize:{size:16,interpolation:bicubic}},{centre_crop:14}]",
    )
    assert status == 0, error
    [record] = records()
    assert record["config"]["scenario"]["eval_transform"][1] == {"centre_crop": 14}


def test_normalisation_follows_the_transforms(digits):
    seen = []
    model = nn.Sequential(nn.Flatten(), nn.LazyLinear(8))
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    spy = Spy(lambda _, step: (step.x - torch.tensor([0.1, 0.2, 0.3]).view(3, 1, 1)) / 0.5)
    scenario = few(digits, eval_transform=v2.Grayscale(3), normalize=([0.1, 0.2, 0.3], 0.5))
    expected = quick_run(scenario, spy, model, train={"steps": 1}).strategies["spy"].steps[0]
    assert any(x.shape == expected.shape and torch.allclose(x, expected) for x in seen)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_transform": "blur"}, "train_transform: there is no transform 'blur'. Choose from crop_and_flip"),
        ({"train_transform": {"flip": 2}}, "train_transform: Flip: p=2"),
        ({"train_transform": {"resized_crop": {"scale": [1, 0.2]}}}, r"\[least, most\]"),
        ({"train_transform": v2.RandomHorizontalFlip}, "is not a transform"),
        ({"train_transform": "flip", "augment": True}, "scenario.augment=false"),
        ({"train_transform": {"resized_crop": 6}}, "Set scenario.eval_transform"),
        ({"train_transform": v1.Compose([v1.ToTensor(), v1.Normalize(0.5, 0.2)])}, "scenario.normalize"),
        ({"train_transform": v2.ToDtype(torch.float32)}, "floats far above 1"),
        ({"eval_transform": "resize"}, "eval_transform: Resize: size"),
        ({"eval_transform": {"flip": 0.001}}, "must not be random"),
        ({"eval_transform": v2.RandomCrop(4)}, "must not be random"),
        ({"eval_transform": torch.flatten}, "scenario.eval_transform"),
        ({"x": pictures(20) / 255, "eval_transform": v2.functional.hflip}, "could not be told from raw"),
        ({"x": pictures(20) / 255 - 0.5, "train_transform": SCR}, "dataset.kind=pixels"),
        ({"x": torch.rand(20, 3), "eval_transform": SHRINK}, "eval_transform needs images"),
    ],
)
def test_bad_transforms(options, message):
    with pytest.raises(ConfigError, match=message):
        spec_of(**options)
