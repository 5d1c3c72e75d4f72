import math

import numpy as np
import pytest
from helpers import play
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import minimize

from cl_bench.errors import ConfigError, DivergedError
from cl_bench.online import Learner, scoring
from cl_bench.online.learners import (
    EXP3,
    FTL,
    OGD,
    UCB,
    AdaGrad,
    Adam,
    EpsilonGreedy,
    FixedShare,
    Greedy,
    Hedge,
    RMSProp,
    Thompson,
)
from cl_bench.online.streams import (
    Absolute,
    Bandit,
    Block,
    Experts,
    GuessingGame,
    Quadratic,
    RandomSigns,
    Recommender,
    SparseRegression,
)


def scripted(stream, truths, best=None):
    """The stream, with these rounds in every repeat in place of its own."""

    def column(values, times):
        return np.repeat(np.asarray(values, dtype=float).reshape(len(values), 1, -1)[times], stream.repeats, axis=1)

    stream.draw = lambda times: Block(column(truths, times), best=None if best is None else column(best, times))
    return stream


def on(stream, truths, learner, best=None, **settings):
    return play(scripted(stream, truths, best), learner, **{"rounds": len(truths), "repeats": 1, **settings})


def test_only_rounds_whose_labels_have_arrived_count():
    assert scoring.regret([0.3, 0.5, 0.2, np.nan], [0.25, 0.4, 0.15, 0.3]) == pytest.approx(0.2)
    assert scoring.regret([0.3, 0.5, 0.2, 0.6], [0.25, 0.4, 0.15, 0.3]) == pytest.approx(0.5)
    # With two rounds of delay, the fourth guess is the first that knows anything.
    record = on(GuessingGame(), [1] * 7, FTL(), delay=2)
    assert (record["rounds_counted"], record["metrics"]["total_loss"]) == (5, 0.75)
    assert "regret_bound" not in record["metrics"]


def test_exact_values():
    assert on(GuessingGame(), [0, 1, 0, 1], FTL())["metrics"]["static_regret"] == pytest.approx(17 / 18)
    assert on(Quadratic(dimensions=1), [1, 0, 1], OGD("constant", 0.5))["metrics"]["static_regret"] == pytest.approx(
        55 / 96
    )
    hedge = Hedge(math.log(2))
    assert on(Experts(2, changes=0), [[1, 0], [0, 1], [1, 0]], hedge)["metrics"]["static_regret"] == pytest.approx(
        2 / 3
    )
    assert hedge.act(None)[0] == pytest.approx([1 / 3, 2 / 3])
    for gradients, iterate in [([3], -0.1), ([3, 4], -0.18)]:
        on(RandomSigns(1), gradients, adagrad := AdaGrad(step=0.1))
        assert adagrad.x.item() == pytest.approx(iterate)


@pytest.mark.parametrize(("learner", "expected"), [(OGD("constant", 0.1), 266.8), (OGD("strongly_convex"), 42.4)])
def test_expected_regret_on_normal_targets(learner, expected):
    stream = Quadratic(noise=1, noise_shape="normal", radius=None, centre=0)
    metrics = play(stream, learner, rounds=1000, repeats=300)["metrics"]
    assert metrics["static_regret"] == pytest.approx(expected, abs=1.5)
    assert "regret_bound" not in metrics


@pytest.mark.parametrize(("schedule", "step", "expected"), [("constant", 0.05, 1.942513), ("sqrt", 0.1, 158.630912)])
def test_a_drifting_target(schedule, step, expected):
    metrics = play(Quadratic("drifting", noise=0), OGD(schedule, step), rounds=1000, repeats=1)["metrics"]
    assert (metrics["path_length"], metrics["dynamic_regret"]) == pytest.approx((3.159115, expected), abs=1e-6)


@pytest.mark.parametrize(("learner", "expected"), [(OGD("constant", 0.1), 0.97), (OGD(), 0.52)])
def test_growth_exponents(learner, expected):
    growth = play(Absolute(), learner, rounds=10000, repeats=100)["growth"]
    assert growth["exponent"] == pytest.approx(expected, abs=0.03)
    assert growth["ci95"][0] < growth["exponent"] < growth["ci95"][1] < growth["ci95"][0] + 0.05


def test_exponential_weights_do_not_overflow():
    record = on(Experts(2, changes=0), np.tile([0.5, 1], (100_000, 1)), Hedge(2))
    assert record["metrics"]["static_regret"] == pytest.approx(0.4821, abs=1e-4)


@pytest.mark.parametrize("seed", [0, 1])
def test_pseudo_regret_ignores_the_draws(seed):
    class Worse(Learner):
        plays = ("bandit",)

        def act(self, context):
            return self.stream.places.argmax(1, keepdims=True)

    metrics = play(Bandit([0.9, 0.5], drift=0), Worse(), rounds=100, seed=seed)["metrics"]
    assert (metrics["pseudo_regret"], metrics["static_regret"]) == pytest.approx((40, 40))


def sequences(width, low, high):
    return st.integers(1, 60).flatmap(lambda rounds: arrays(float, (rounds, width), elements=st.floats(low, high)))


def assert_within_bounds(record, *names):
    for point in record["curves"]["round"]:
        for regret, bound in [("static_regret", "regret_bound"), ("dynamic_regret", "dynamic_regret_bound")]:
            if regret in names:
                assert point[regret] <= point[bound] + 1e-9


@given(sequences(1, 0, 1))
def test_ftl_keeps_its_bound_and_equals_its_closed_form(targets):
    record = on(GuessingGame(), targets, FTL())
    assert_within_bounds(record, "static_regret")
    t = np.arange(1, len(targets) + 1)
    guesses = np.r_[0.5, (targets.cumsum() / t)[:-1]]
    assert record["metrics"]["static_regret"] == pytest.approx(((guesses - targets[:, 0]) ** 2 / t).sum())


@pytest.mark.parametrize("options", [{}, {"step": 0.05}, {"schedule": "constant"}, {"restart_every": 7}])
@given(sequences(6, -1, 1))
def test_ogd_keeps_its_static_and_dynamic_bounds(options, rounds):
    assert_within_bounds(
        on(RandomSigns(3), rounds[:, :3], OGD(**options), best=rounds[:, 3:]), "static_regret", "dynamic_regret"
    )


@pytest.mark.parametrize(
    "learner", [OGD("strongly_convex"), OGD("strongly_convex", restart_every=9), AdaGrad(), AdaGrad("norm")]
)
@given(sequences(2, -1, 1))
def test_the_other_convex_learners_keep_their_bounds(learner, targets):
    assert_within_bounds(on(Quadratic("periodic", 2, noise=0), targets, learner), "static_regret")


@given(sequences(3, 0, 1), st.integers(1, 20), st.floats(0.05, 3))
def test_hedge_and_fixed_share_keep_their_bounds(losses, stretch, rate):
    best = np.eye(3)[np.arange(len(losses)) // stretch % 3]
    assert_within_bounds(on(Experts(3, changes=0), losses, Hedge(rate), best), "static_regret")
    assert_within_bounds(
        on(Experts(3, changes=0), losses, FixedShare(rate, 0.05), best), "static_regret", "dynamic_regret"
    )


@given(sequences(3, 0, 1))
def test_exp3_keeps_its_bound_in_expectation(losses):
    assert_within_bounds(on(Bandit([0.5] * 3), losses, EXP3(), repeats=300), "static_regret")


def test_the_bounds_at_the_default_steps_are_the_textbooks():
    def bound(stream, learner):
        return play(stream, learner, rounds=400, repeats=1)["metrics"]["regret_bound"]

    assert bound(RandomSigns(4), OGD()) == pytest.approx(1.5 * 4 * 2 * 20)
    assert bound(RandomSigns(4), AdaGrad("norm")) == pytest.approx(4 * math.sqrt(2 * 4 * 400))
    assert bound(GuessingGame("adversarial"), OGD("strongly_convex")) == pytest.approx(1 + math.log(400))
    assert bound(Bandit(), EXP3()) == pytest.approx(math.sqrt(2 * 400 * 5 * math.log(5)))


@pytest.mark.parametrize(
    "stream", [Quadratic(dimensions=3, centre=1.5), Absolute(), RandomSigns(3), SparseRegression(4, noise=3)]
)
def test_hindsight_equals_a_general_solver(stream):
    stream.setup(12, 3, np.random.default_rng(0))
    block, hindsight = stream.draw(np.arange(12)), stream.hindsight()
    for part in (block[:5], block[5:]):
        hindsight.add(part.truth, part.context)
    for repeat in range(3):

        def total(x, repeat=repeat):
            return stream.loss(
                x, block.truth[:, repeat], None if block.context is None else block.context[:, repeat]
            ).sum()

        found = minimize(total, np.zeros(stream.width), bounds=[(-1, 1)] * stream.width, tol=1e-12)
        assert hindsight.total_loss()[repeat] == pytest.approx(found.fun, abs=1e-4)


@pytest.mark.parametrize(("ours", "theirs", "options"), [(Adam, "Adam", {}), (RMSProp, "RMSprop", {})])
def test_adaptive_steps_equal_torchs(ours, theirs, options):
    import torch

    gradients, x = np.random.default_rng(0).normal(size=(8, 3)), torch.zeros(3, dtype=torch.float64)
    optimizer = getattr(torch.optim, theirs)([x], lr=0.01, **options)
    for gradient in gradients:
        x.grad = torch.from_numpy(gradient)
        optimizer.step()
    on(RandomSigns(3), gradients, learner := ours())
    assert learner.x[0] == pytest.approx(x.numpy())


def regret(stream, learner, **settings):
    return play(stream, learner, **settings)["metrics"]["dynamic_regret"]


def test_each_stream_shows_what_it_is_built_to_show():
    assert regret(Experts(), FixedShare()) < regret(Experts(), Hedge()) / 3
    assert regret(SparseRegression(changes=0), AdaGrad(step=0.2)) < min(
        regret(SparseRegression(changes=0), OGD("constant", s)) for s in (0.02, 0.05, 0.1)
    )
    assert (
        regret(Quadratic("jumping"), OGD("strongly_convex", restart_every=100))
        < regret(Quadratic("jumping"), OGD("strongly_convex")) / 2
    )
    still = {
        learner.default_name(): regret(Bandit(drift=0), learner(), repeats=50)
        for learner in (Greedy, EpsilonGreedy, UCB, Thompson)
    }
    assert still["thompson"] < min(still["ucb"], still["epsilon_greedy"]) < still["greedy"]
    assert regret(Bandit(drift=0.002), Thompson(discount=0.99)) < regret(Bandit(drift=0.002), Thompson())


def test_the_averaged_iterate_beats_the_last_and_obeys_the_regret():
    metrics = play(Absolute(), OGD("constant", 0.1))["metrics"]
    assert metrics["averaged_excess_risk"] < min(metrics["last_excess_risk"] / 10, metrics["static_regret"] / 2000)


def test_corrections_undo_the_recommenders_bias():
    exploring, greedy = (
        play(Recommender(), learner, rounds=6000, repeats=8)["metrics"] for learner in (EpsilonGreedy(0.3), Greedy())
    )
    assert exploring["doubly_robust_error"] < exploring["ips_error"] < exploring["naive_error"] / 2
    assert greedy["exposure_gini"] > exploring["exposure_gini"]
    assert "ips_error" not in greedy


def test_misfits_and_divergence():
    with pytest.raises(ConfigError, match="These learners do: fixed_share, ftl, hedge"):
        play(Experts(), OGD())
    with pytest.raises(ConfigError, match=r"Set learner\.step"):
        play(Quadratic(radius=None), OGD())
    with pytest.raises(DivergedError, match=r"at round \d+"):
        play(Quadratic(radius=None), OGD("constant", 50))
