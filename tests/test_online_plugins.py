import numpy as np
import pytest
from helpers import play

from cl_bench.errors import ConfigError
from cl_bench.online import Adaptation, Arms, Block, Classification, Convex, Learner, Stream, learners
from cl_bench.online.detectors import Periodic
from cl_bench.online.streams import Absolute, Bandit, ConceptDrift, Experts, Quadratic, Recommender, SparseRegression


class Sign(Classification):
    width = 1

    def draw(self, times):
        x = self.rng.normal(size=(len(times), self.repeats, 1))
        return Block((x > 0).astype(float), context=x)


class SecondIsFree(Arms):
    width = 2

    def draw(self, times):
        return Block(np.tile([1.0, 0.0], (len(times), self.repeats, 1)))


class Slope(Convex):
    width, gradient_bound = 1, 1.0

    def draw(self, times):
        return Block(np.ones((len(times), self.repeats, 1)))

    def loss(self, action, truth, context):
        return np.vecdot(action, truth)

    def gradient(self, action, truth, context):
        return truth


def test_a_small_stream_on_each_base_class():
    assert play(Sign(), learners.Logistic(), rounds=100)["metrics"]["accuracy"] >= 0.99
    assert play(SecondIsFree(), learners.Greedy(), rounds=100)["metrics"]["static_regret"] == 1
    assert play(Slope(), learners.OGD(), rounds=100)["metrics"]["total_loss"] == -99


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (Stream, {}, "must set `kind` to one of: convex"),
        (Stream, {"kind": "experts"}, "must set `width`"),
        (Stream, {"kind": "classification", "width": 2}, "subclass cl_bench.online.Classification"),
        (Sign, {"draw": lambda self, times: times}, "must return a cl_bench.online.Block"),
        (Sign, {"draw": lambda self, times: Block(np.zeros((1, 3, 1)))}, r"`context` None.*\(1, 3, 1\)"),
        (Sign, {"draw": lambda self, times: Block(np.zeros((1, 3)))}, r"`truth` of shape \(1, 3\)"),
    ],
)
def test_an_incomplete_stream_is_told_what_it_lacks(base, members, message):
    with pytest.raises(ConfigError, match=message):
        play(type("Mine", (base,), members)(), learners.Logistic(), repeats=3)


def test_state_that_a_reset_cannot_reach_is_an_error():
    class Counting(Learner):
        plays = ("convex",)

        def start(self):
            self.count = 0

        def act(self, context):
            self.count += 1
            return self.stream.start

    with pytest.raises(ConfigError, match=r"Counting\.count cannot be reset"):
        play(Slope(), Counting(), Periodic(10), Adaptation(), rounds=20)
    Counting.kept_on_reset = ("count",)
    play(Slope(), learner := Counting(), Periodic(10), Adaptation(), rounds=20)
    assert learner.count == 20


@pytest.mark.parametrize("name", sorted(set(learners.__all__) - {"Learner"}))
@pytest.mark.parametrize("repeats", [1, 3])
def test_every_built_in_learner_can_be_reset_and_refitted_while_labels_are_late(name, repeats):
    kind = getattr(learners, name)
    for stream in (Quadratic(), Absolute(), SparseRegression(), Experts(), Bandit(), Recommender(), ConceptDrift()):
        if stream.kind in kind.plays:
            for action in ["reset"] if isinstance(stream, Arms) else ["reset", "refit"]:
                adapting = Periodic(10), Adaptation(action, cool_down=0)
                assert (
                    play(stream, kind(), *adapting, rounds=45, delay=15, repeats=repeats)["metrics"]["retrainings"] == 3
                )
