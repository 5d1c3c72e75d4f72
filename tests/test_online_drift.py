import math
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, command, play, read_offline_run, records
from scipy import stats
from threadpoolctl import threadpool_info

import calibrate
from cl_bench import run_online
from cl_bench.errors import ConfigError
from cl_bench.online import Adaptation, Learner, detectors, importance, scoring
from cl_bench.online.learners import FTL, OGD, Logistic, Thompson, WindowRefit
from cl_bench.online.streams import (
    Bandit,
    Block,
    ConceptDrift,
    CovariateShift,
    LabelShift,
    Quadratic,
    RandomSigns,
    Table,
)


def alarms(detector, values):
    detector.rng = np.random.default_rng(0)
    detector.start()
    return detector.alarms(values)


def test_the_known_ema_alarm():
    assert alarms(detectors.EMA(baseline=0.5), [1.0] * 9) == [8]


@pytest.mark.parametrize("kind", [detectors.CUSUM, detectors.MovingWindow, detectors.PageHinkley, detectors.ADWIN])
def test_one_alarm_per_drift_and_none_on_a_constant(kind):
    steps = [0.0] * 1000 + [1.0] * 1000 + [0.0] * 1000
    assert [at // 100 for at in alarms(kind(two_sided=True), steps)] == [10, 20]
    assert [at // 100 for at in alarms(kind(), steps)] == [10]
    assert alarms(kind(two_sided=True), [0.3] * 3000) == []


@pytest.mark.parametrize("kind", calibrate.DETECTORS)
def test_defaults_are_quiet_on_stationary_streams_and_beat_the_clock_on_real_changes(kind):
    stream = "covariate_shift" if kind.watches == "inputs" else "concept_drift"
    assert calibrate.measure(kind(), stream, 0, rounds=1000, repeats=200)["alarmed_rate"] <= 0.05
    found = calibrate.measure(kind(), stream, 3)
    assert found["detection_delay"] < found["periodic_detection_delay"] / 2
    assert found["miss_rate"] <= found["periodic_miss_rate"]


def test_the_ks_statistic_equals_scipys_with_ties():
    both = np.random.default_rng(0).integers(6, size=(200, 1)) + np.repeat([[0], [1]], 100, axis=0)
    distance = stats.ks_2samp(both[:100, 0], both[100:, 0]).statistic
    assert detectors.KolmogorovSmirnov().p_value(both) == pytest.approx(stats.kstwobign.sf(distance * math.sqrt(50)))


def test_watching_a_subgroup_finds_what_the_whole_hides():
    whole, part = (
        play(
            ConceptDrift(affects="minority", changes=1, minority=0.04),
            Logistic(),
            detectors.CUSUM(group=group),
            rounds=8000,
        )["metrics"]
        for group in (None, "minority")
    )
    assert part["miss_rate"] <= 0.15 < 0.4 < whole["miss_rate"]


def test_a_delay_holds_back_alarms_on_the_loss_but_not_on_the_inputs():
    def delay(detector, held):
        return play(CovariateShift(changes=1), Logistic(), detector, rounds=2000 + held, delay=held)["metrics"][
            "detection_delay"
        ]

    assert delay(detectors.CUSUM(), 200) > 200
    assert delay(detectors.KolmogorovSmirnov(), 200) < 100


@pytest.mark.parametrize("delay", [0, 30, 150])
def test_a_late_alarm_detects_the_change_that_raised_it(delay):
    class Jumps(detectors.Detector):
        def update(self, value):
            return value > 0.5

    stream = RandomSigns(1)
    stream.changes = 3
    stream.draw = lambda times: Block(np.isin(times, [105, 205, 305])[:, None, None] * 1.0)
    stream.loss = lambda action, truth, context: truth[..., 0]
    record = play(stream, OGD(), Jumps(), rounds=400 + delay, delay=delay, repeats=1)
    assert [record["metrics"][name] for name in ("detection_delay", "miss_rate", "false_alarms")] == [5 + delay, 0, 0]
    assert record["alarms"] == [[105 + delay, 205 + delay, 305 + delay]]


def test_scoring_alarms_alone_ranks_beside_acting_on_them(cli):
    for adaptation in ("none", "reset"):
        words = ["stream=concept_drift", "learner=logistic", "detector=cusum", "repeats=2", "figures=false"]
        assert cli("online", *words, f"adaptation={adaptation}")[0] == 0
    idle, active = sorted((record["metrics"] for record in records()), key=lambda metrics: "retrainings" in metrics)
    assert idle["total_cost"] == idle["total_loss"] > active["total_cost"]


@pytest.mark.parametrize("action", ["reset", "refit", "boost"])
def test_adapting_on_alarms_beats_never_and_periodic_with_the_cost_counted(action):
    never, periodic, on_alarm = (
        play(ConceptDrift(), Logistic(0.02), detector, Adaptation(action))["metrics"]
        for detector in (None, detectors.Periodic(130), detectors.CUSUM())
    )
    assert on_alarm["total_cost"] < min(never["total_cost"], periodic["total_cost"])
    assert periodic["total_cost"] == pytest.approx(periodic["total_loss"] + 10 * 15)
    assert on_alarm["recovery_time"] < never["recovery_time"]


@pytest.mark.parametrize(
    ("stream", "learner"),
    [
        (Quadratic("jumping"), FTL()),
        (Quadratic("jumping"), OGD("strongly_convex")),
        (ConceptDrift(), WindowRefit(2000)),
    ],
)
def test_a_refit_helps_other_learners_too(stream, learner):
    alone = play(stream, learner, repeats=5)["metrics"]["dynamic_regret"]
    assert (
        play(stream, learner, detectors.CUSUM(), Adaptation("refit", window=10), repeats=5)["metrics"]["dynamic_regret"]
        < alone * 0.8
    )


def test_a_reset_touches_only_the_repeats_that_alarmed():
    play(Quadratic(), learner := FTL(), rounds=50, repeats=3)
    before = learner.x.copy()
    learner.relearn(np.array([False, True, False]))
    assert learner.past.count.ravel().tolist() == [50, 0, 50]
    assert (learner.x == before * [[1], [0], [1]]).all()


def test_a_window_learns_again_soon_after_a_reset():
    def accuracy(*adapting):
        return play(ConceptDrift(changes=0), WindowRefit(every=500), *adapting, rounds=1000)["metrics"]["accuracy"]

    assert accuracy(detectors.Periodic(510), Adaptation("reset")) == pytest.approx(accuracy(), abs=0.02)


def test_a_window_is_refitted_only_in_the_repeats_that_alarmed(monkeypatch):
    play(CovariateShift(), learner := WindowRefit(50, weighting="discriminator"), rounds=250, repeats=3)
    before, forecasts, fitted, fit = learner.weights.copy(), learner.forecasts, [], learner._fit
    assert forecasts, "a window shorter than `every` is weighted too"
    monkeypatch.setattr(learner, "_fit", lambda x, *rest: fitted.append(len(x)) or fit(x, *rest))
    learner.relearn(np.array([False, True, False]))
    assert (set(fitted), learner.forecasts is forecasts) == ({1}, True)
    assert (learner.weights == before * [[[1]], [[0]], [[1]]]).all()


def test_the_gate_and_the_cool_down():
    play(Quadratic(), FTL(), None, adaptation := Adaptation(gate=0.12), rounds=1, repeats=3)
    adaptation.recent_loss[:] = [0.18, 0.12, 0.10]
    assert adaptation.is_open(0).tolist() == [True, True, False]
    assert (
        play(Quadratic(), FTL(), detectors.Periodic(10), Adaptation(cool_down=35), rounds=200)["metrics"]["retrainings"]
        == 5
    )


def test_recovery_time():
    ends = np.arange(10, 101, 10)
    assert scoring.recovery_times(ends, np.array([1, 1, 1, 6, 4, 2, 1, 9, 9, 9.0]), [30, 70]) == [30, None]


@pytest.mark.parametrize("rounds", [1000, 30_000])
def test_recovery_time_does_not_depend_on_the_length_of_the_run(rounds):
    # The loss shrinks by 0.98 ** 2 a round, to a fifth after 40 rounds: in the bin that ends at 50.
    record = play(Quadratic("jumping", noise=0, changes=1), OGD("constant", 0.02), rounds=rounds, repeats=1)
    assert record["recovery_times"] == [50]


@pytest.mark.parametrize("floats", [1, 2**17])
def test_a_forecast_is_set_against_all_the_rounds_in_which_it_stood(monkeypatch, floats):
    class Forecaster(Learner):
        plays, forecasts, now = ("classification",), None, 0

        def act(self, context):
            if self.now % 100 == 0:
                self.forecasts = {"own_estimate": np.array([0.4 if self.now % 200 else 0.7])}
            self.now += 1
            return np.zeros((1, 1))

    monkeypatch.setattr("cl_bench.online.experiment._FLOATS_PER_BLOCK", floats)
    Path("t.csv").write_text("x,y\n" + "".join(f"{n},{n % 2}\n" for n in range(400)))
    assert play(Table("t.csv", "y"), Forecaster())["metrics"]["own_estimate_error"] == pytest.approx(0.15)


def test_exact_weights_are_target_over_source():
    stream = CovariateShift(shift=0.5, changes=1)
    stream.setup(2, 1, None)
    x = np.random.default_rng(0).normal(size=(200_000, 1))
    weights = np.exp(stream.log_density(x - 0.25, None, np.ones(1)) - stream.log_density(x - 0.25, None, np.zeros(1)))
    assert weights == pytest.approx(np.exp(0.5 * x[:, 0] - 0.125))
    assert len(x) / importance.effective_sample_size(weights) == pytest.approx(1.284025, abs=0.01)


@pytest.mark.parametrize("estimate", [importance.discriminator_weights, importance.kmm_weights])
def test_estimated_weights_follow_the_true_ratio(estimate):
    source, target = np.random.default_rng(0).normal([[[0.0]], [[0.5]]], size=(2, 800, 1))
    weights = estimate(source, target)
    assert stats.spearmanr(weights, source[:, 0]).statistic > 0.9
    assert importance.weighted_mean(source[:, 0], weights) == pytest.approx(target.mean(), abs=0.06)


@pytest.mark.parametrize(
    ("stream", "weighting"),
    [
        (CovariateShift, "exact"),
        (CovariateShift, "discriminator"),
        (CovariateShift, "kmm"),
        (LabelShift, "exact"),
        (LabelShift, "label_shift"),
    ],
)
def test_weighting_helps_training_and_estimation_while_labels_are_late(stream, weighting):
    plain, weighted = (
        play(stream(), WindowRefit(weighting=w), rounds=4500, delay=500, repeats=6)["metrics"]
        for w in ("none", weighting)
    )
    assert weighted["accuracy"] > plain["accuracy"] + 0.02
    assert weighted["weighted_estimate_error"] < weighted["unweighted_estimate_error"]
    assert 30 < weighted["effective_sample_size"] < 300


def test_logistic_on_a_table_equals_river_with_its_scaler(real_data):
    from river import linear_model, optim, preprocessing

    rows = pd.read_csv(real_data("elec.csv"))[:3000]
    scaler, model, right = (
        preprocessing.StandardScaler(),
        linear_model.LogisticRegression(optim.SGD(0.05), intercept_lr=0.05),
        0,
    )
    for x, y in zip(rows.drop(columns="class").astype("float32").to_dict("records"), rows["class"], strict=True):
        scaler.learn_one(x)
        right += model.predict_one(scaler.transform_one(x)) == y
        model.learn_one(scaler.transform_one(x), bool(y))
    assert play(Table(real_data("elec.csv"), "class"), Logistic(), rounds=3000)["metrics"]["accuracy"] == pytest.approx(
        right / 3000, abs=0.002
    )


def test_electricity_beside_its_baselines(real_data):
    metrics = play(Table(real_data("elec.csv"), "class"), Logistic())["metrics"]
    assert metrics["accuracy"] >= 0.8165
    assert metrics["no_change_accuracy"] == pytest.approx(0.853, abs=0.001)


def test_a_table_of_three_classes_never_shows_a_later_row():
    def contexts(last):
        Path("t.csv").write_text(
            "a;kind;y\n"
            + "".join(f"{'' if n == 4 else n % 3 + n / 99};{'pq'[n % 2]};c{n % 3}\n" for n in range(300))
            + last
        )
        stream = Table("t.csv", "y", group="kind")
        assert play(stream, Logistic(0.3), detectors.EMA(group="q"))["metrics"]["accuracy"] > 0.4
        stream.setup(300, 1, None)
        return stream.draw(np.arange(300)).context

    assert contexts("1;p;c0\n") == pytest.approx(contexts("500;q;c1\n"), abs=1e-3)


@pytest.mark.parametrize("kind", [detectors.KolmogorovSmirnov, detectors.MMD, detectors.ClassifierTest])
def test_tests_on_a_tables_inputs_fire_on_drift_and_not_on_repeated_values(kind):
    rng, rounds = np.random.default_rng(0), np.arange(1200)
    columns = {
        "colour": np.where(rounds < 1000, rng.choice(["red", "green", "blue"], 1200), "red"),
        "children": rng.poisson(1, 1200),
        "income": np.where(rounds % 4, rng.exponential(size=1200), np.nan),
        "y": rounds % 2,
    }
    pd.DataFrame(columns).to_csv("t.csv", index=False)
    assert play(Table("t.csv", "y"), Logistic(), kind())["alarms"] == [[1099]]


def test_a_tables_fingerprint_covers_its_groups():
    def fingerprint(groups):
        pd.DataFrame({"x": [1, 2, 3], "g": list(groups), "y": [0, 1, 0]}).to_csv("t.csv", index=False)
        return Table("t.csv", "y", group="g", ignore="g").fingerprint

    assert len(set(map(fingerprint, ["aab", "aab", "abb", "bbc"]))) == 3


def test_memory_does_not_grow_with_the_rounds(monkeypatch):
    monkeypatch.setattr("cl_bench.online.experiment._FLOATS_PER_BLOCK", 1000)

    def peak(rounds):
        tracemalloc.start()
        play(Quadratic(), OGD(), detectors.CUSUM(), rounds=rounds, repeats=2)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(100)
    assert peak(20_000) < 1.2 * peak(4000)


@pytest.mark.parametrize(
    ("parts", "settings", "message"),
    [
        ((Quadratic(), OGD(), detectors.MMD()), {}, "tests the inputs"),
        ((Quadratic(), OGD(), detectors.DDM()), {}, "losses of 0 or 1"),
        ((ConceptDrift(), Logistic(), detectors.EMA(group="women")), {}, "majority"),
        ((Bandit(), Thompson(), None, Adaptation("boost")), {}, "with a step size"),
        ((Bandit(), Thompson(), None, Adaptation("refit")), {}, "Use reset"),
        ((ConceptDrift(), WindowRefit(weighting="exact")), {}, "knows its density"),
        ((Quadratic(), OGD()), {"delay": 2000}, "no label arrives"),
        ((Quadratic(), OGD()), {"rounds": 0}, "rounds=0"),
        ((Quadratic, OGD()), {}, "must be an instance"),
    ],
)
def test_bad_choices_are_refused_before_a_folder_is_made(parts, settings, message):
    with pytest.raises(ConfigError, match=message):
        run_online(*parts, **settings)
    assert records() == []


def test_threads_are_limited_during_a_run():
    seen = set()

    class Counting(FTL):
        def act(self, context):
            seen.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
            return super().act(context)

    run_online(Quadratic(), Counting(), rounds=1, threads=3, figures=False, quiet=True)
    assert seen == {3}


def test_the_command_writes_the_record_figures_and_wandb_run_without_torch():
    words = ["online", "stream=experts", "learner=fixed_share", "detector=cusum", "rounds=400", "wandb.mode=offline"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cl_bench", *words], capture_output=True, text=True
    )
    assert (done.returncode, " torch\n" in done.stderr, "warning:" in done.stderr) == (0, False, False)
    [folder], [record] = list(Path("outputs").iterdir()), records()
    assert (record["format"], record["status"], record["stream"], record["learner"]) == (
        1,
        "finished",
        "experts",
        "fixed_share",
    )
    assert {
        "static_regret",
        "dynamic_regret",
        "regret_bound",
        "regret_exponent",
        "detection_delay",
        "false_alarms",
    } <= record["metrics"].keys()
    assert {"regret", "expert_weights", "loss"} <= {path.stem for path in folder.glob("*.png")}
    logged = read_offline_run(folder)
    assert logged["summary"]["dynamic_regret"] == record["metrics"]["dynamic_regret"]
    assert [row["round/step"] for row in logged["history"] if "round/step" in row] == [
        p["step"] for p in record["curves"]["round"]
    ]


def test_sweeps_plugins_resume_and_compare_are_shared(cli):
    Path("mine/learner").mkdir(parents=True)
    Path("mine/learner/middle.yaml").write_text("_target_: middle.Middle\n")
    Path("mine/middle.py").write_text(
        "from cl_bench.online import Learner\nclass Middle(Learner):\n"
        "    plays = ('convex',)\n    def act(self, context): return self.stream.start\n"
    )
    sweep = [
        "online",
        "-m",
        "--config-dir",
        "mine",
        "stream=quadratic",
        "learner=middle,ogd",
        "seed=0,1",
        "figures=false",
        "resume=true",
    ]
    assert "dynamic regret" in command(*sweep).stdout
    assert command(*sweep).returncode == 0
    assert len(records()) == 4
    status, out, _ = cli("compare", "outputs", "--baseline", "middle", "--html", "page.html")
    assert (status, [line.split()[0] for line in out.splitlines()[3:5]]) == (0, ["ogd", "middle"])
    assert "Static regret" in Path("page.html").read_text()


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("conf/learner/*.yaml")) + sorted(ROOT.glob("conf/detector/*.yaml")), ids=lambda p: p.stem
)
def test_every_yaml_runs(cli, path):
    choice = f"{path.parent.name}={path.stem}"
    partners = [["stream=sparse_regression"], ["stream=experts"], ["stream=bandit"], ["stream=label_shift"]]
    partners = [["stream=concept_drift", "learner=logistic"]] if path.parent.name == "detector" else partners
    assert any(
        cli("online", choice, *partner, "rounds=50", "repeats=2", "delay=3", "figures=false")[0] == 0
        for partner in partners
    )
