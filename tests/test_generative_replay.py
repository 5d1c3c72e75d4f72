import copy

import numpy as np
import pytest
import torch
from helpers import SGD, Spy, batchnorm_net, quick_run, same_state
from scipy.special import log_softmax
from torch.distributions import Bernoulli, Normal, kl_divergence

from cl_bench import load_run
from cl_bench.data import Dataset, Split
from cl_bench.errors import ConfigError
from cl_bench.models.vae import VAE
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import ERACE, EWC, GenerativeReplay, Joint, LoRA, Replay, Task
from cl_bench.strategies.state import tensors_in
from cl_bench.testing import check_strategy

FEW = {"steps": 3, "batch_size": 16}
SMALL = {"hidden": [12], "latents": 4, "generator_steps": 4}


def split(digits, setting="class", **options):
    return ClassSplit(digits, [2, 2, 2], setting=setting, **{"samples_per_task": 100, **options})


def test_the_vaes_loss_is_the_negative_elbo_per_value():
    torch.manual_seed(0)
    vae = VAE(7, [5, 6], 3)
    x = torch.rand(4, 7)
    noise = torch.randn(4, 3)
    encoded = vae.encoder(x)
    posterior = Normal(encoded[:, :3], encoded[:, 3:].exp().sqrt())
    likelihood = Bernoulli(logits=vae.decoder(posterior.mean + posterior.stddev * noise), validate_args=False)
    elbo = likelihood.log_prob(x).sum(1) - kl_divergence(posterior, Normal(0, 1)).sum(1)
    torch.testing.assert_close(vae.loss(x, noise), -elbo / 7)


@pytest.mark.parametrize(("setting", "old_outputs"), [("class", [0, 2, 4]), ("domain", [0, 2, 2])])
def test_the_last_tasks_copies_make_the_replay_and_new_data_weighs_one_over_t(digits, setting, old_outputs):
    noises = []
    copies = []
    checked = set()

    def cross_entropy(logits, y):
        return -log_softmax(logits.numpy(force=True), 1)[np.arange(len(y)), y].mean()

    class Checked(GenerativeReplay):
        def _noise(self, rows):
            noises.append(super()._noise(rows))
            return noises[-1]

        def end_task(self, model, task):
            copies.append((copy.deepcopy(self.generator.decoder), model.snapshot()))
            super().end_task(model, task)

        @torch.no_grad()
        def before_update(self, model, step):
            t = step.task.index + 1
            real = step.x.flatten(1) / 255
            if step.phase == "main":
                expected = cross_entropy(model(step.x), step.batch.y) / t
            else:
                expected = self.generator.loss(real, noises[-1][: len(real)]).mean() / t
            if t > 1:
                decoder, old_model = copies[-1]
                generated = decoder(noises[-1 if step.phase == "main" else -2]).sigmoid()
                assert generated.shape == real.shape
                if step.phase == "main":
                    labels = old_model(generated)[:, : old_outputs[t - 1]].argmax(1)
                    assert torch.equal(step.output.extras["generated"].flatten(1), generated)
                    assert torch.equal(step.output.extras["generated_labels"], labels)
                    expected += (1 - 1 / t) * cross_entropy(model(generated), labels)
                else:
                    expected += (1 - 1 / t) * self.generator.loss(generated, noises[-1][len(real) :]).mean()
            assert float(step.log["loss"]) == pytest.approx(float(expected), rel=1e-5)
            checked.add((t, step.phase))

    quick_run(split(digits, setting), Checked(**SMALL), train={**FEW, "outputs": "all"})
    assert checked == {(t, phase) for t in (1, 2, 3) for phase in ("main", "generator")}
    assert not same_state(copies[1][0].state_dict(), copies[2][0].state_dict())


@pytest.mark.parametrize(
    ("model_steps", "asked", "expected"),
    [(3, None, 15), (100, None, 500), (300, None, 500), (900, None, 900), (9, 2, 2)],
)
def test_the_generators_steps_follow_the_models(digits, model_steps, asked, expected):
    result = quick_run(split(digits), GenerativeReplay([2], 2, asked), train={**FEW, "steps": 1})
    strategy = result.strategies["generative_replay"]
    strategy.model_steps = model_steps
    data = split(digits).build(0).train[0]
    _, of_generator = strategy.phases(result.model, Task(0, data), data)
    assert of_generator.steps == expected


def test_the_generator_trains_apart_from_the_model_and_its_optimiser(digits):
    def trained(generator_steps, **options):
        scenario = ClassSplit(digits, [2], setting="class", samples_per_task=100)
        return quick_run(scenario, GenerativeReplay([12], 4, generator_steps), batchnorm_net, train=FEW, **options)

    def generator_of(result):
        return result.strategies["generative_replay"].generator.state_dict()

    default = trained(None)
    assert default.learner.steps == 3 + 15
    assert same_state(generator_of(trained(None, optimizer=SGD)), generator_of(default))
    shorter = trained(2)
    assert not same_state(generator_of(shorter), generator_of(default))
    assert same_state(shorter.model.state_dict(), default.model.state_dict())


def test_it_holds_three_networks_and_no_sample(digits):
    result = quick_run(split(digits), GenerativeReplay(**SMALL), train=FEW)
    strategy = result.strategies["generative_replay"]
    encoder = (784 + 1) * 12 + (12 + 1) * 8
    decoder = (4 + 1) * 12 + (12 + 1) * 784
    expected = 4 * (encoder + 2 * decoder) + result.model.n_bytes()
    assert sum(tensor.nbytes for tensor in tensors_in(strategy.state_dict())) == expected
    assert strategy.memory_bytes() == expected


@pytest.mark.parametrize("strategy", [GenerativeReplay([12], 4), [GenerativeReplay(**SMALL), Replay(20), EWC()]])
def test_conformance(strategy):
    check_strategy(strategy)


@pytest.mark.parametrize(
    ("head", "trainer"),
    [("linear", {}), ("cosine", {}), ("growing", {"accumulate_grad_batches": 2, "precision": "bf16-mixed"})],
)
def test_a_stored_run_opens_with_its_generator(digits, head, trainer):
    scenario = split(digits, augment=True, normalize=[0.5, 0.25])
    result = quick_run(scenario, GenerativeReplay(**SMALL), batchnorm_net, train={**FEW, "head": head}, trainer=trainer)
    stored = load_run(result.folder, batchnorm_net)
    assert same_state(stored.learner.strategy.state_dict(), result.learner.strategy.state_dict())
    x = digits.test.x[:20]
    expected = result.model.eval()(x)[:, :6].softmax(1).numpy(force=True)
    np.testing.assert_allclose(stored.predict_proba(x)[:, :6], expected, atol=1e-5)


def test_other_strategies_see_only_the_real_rows_of_the_models_steps(digits):
    spy = Spy(lambda model, step: (len(step.logits), len(step.features), len(step.batch)))
    result = quick_run(split(digits), [GenerativeReplay(**SMALL), spy], train=FEW)
    assert result.strategies["spy"].steps == [(16, 16, 16)] * 9


def test_it_takes_any_values_from_0_to_1_and_refuses_others():
    def scenario(scale):
        rows = Split(scale * torch.linspace(0, 1, 18).view(6, 3), np.array([0, 1, 1, 2, 3, 3]))
        return ClassSplit(Dataset("numbers", rows, rows, [0, 1, 2, 3]), 2, setting="class")

    assert quick_run(scenario(1), GenerativeReplay(**SMALL), train=FEW).record["status"] == "finished"
    with pytest.raises(ConfigError, match=r"only generate values from 0 to 1.* task 1 run from 0 to 8\. "):
        quick_run(scenario(17), GenerativeReplay(**SMALL), train=FEW)


def test_what_cannot_work_is_refused(digits):
    with pytest.raises(ConfigError, match="generative_replay is not made for the task setting"):
        quick_run(split(digits, "task"), GenerativeReplay())
    for other in (Joint(), ERACE(), LoRA()):
        with pytest.raises(ConfigError, match="cannot be combined"):
            quick_run(split(digits), [GenerativeReplay(), other])
