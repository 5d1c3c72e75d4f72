"""The data's own labels: which is the positive one, and what `predict` gives."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import quick_run, records

from cl_bench import load_run
from cl_bench.data import blobs, from_arrays, table
from cl_bench.errors import ConfigError, DataError
from cl_bench.scenarios import ClassSplit, GroupShift, Rotated
from cl_bench.strategies import NCM, SLDA, ICaRL, Joint, Naive, Ridge


def loans(good, bad):
    rng = np.random.default_rng(0)
    y, group = rng.random(2000) < 0.25, rng.integers(0, 2, 2000)
    return pd.DataFrame({"x": 2 * y + rng.normal(size=2000), "sex": group, "y": np.where(y, good, bad)})


def as_arrays(frame, **options):
    return from_arrays({"x": frame[["x", "sex"]], "y": frame["y"], "group": frame["sex"]}, **options)


def as_table(frame, **options):
    frame.to_csv("t.csv", index=False)
    return table("t.csv", "y", group="sex", **options)


def test_the_gaps_do_not_depend_on_how_the_labels_are_spelt():
    plain, named = (
        quick_run(GroupShift(dataset), Naive(), train={"steps": 60})
        for dataset in (as_table(loans("yes", "no")), as_table(loans("approved", "denied"), positive="Approved"))
    )
    assert named.record["groups"] == plain.record["groups"]
    assert named.metrics["equal_opportunity_gap"] == plain.metrics["equal_opportunity_gap"] > 0.1
    assert (named.record["classes"], named.record["positive_class"]) == (["approved", "denied"], "approved")
    assert named.predict(pd.DataFrame({"x": [4, -2], "sex": [0, 0]})).tolist() == ["approved", "denied"]


@pytest.mark.parametrize("make", [as_arrays, as_table])
@pytest.mark.parametrize(
    ("good", "bad", "positive"),
    [(1, 0, None), (1, -1, None), ("Yes", "no", None), (True, False, None), (0, 1, 0), (1, 2, 1), ("a", "b", "a")],
)
def test_the_positive_class_has_output_1(make, good, bad, positive):
    dataset = make(loans(good, bad), positive=positive)
    for scenario in (GroupShift(dataset), ClassSplit(dataset, 1, shuffle_classes=True, setting="domain")):
        sequence = scenario.build()
        assert sequence.positive_class == good
        assert sequence.train[0].y.float().mean() == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize("make", [as_arrays, as_table])
def test_a_positive_class_that_matters_and_is_not_plain_is_asked_for(make):
    frame = loans("approved", "denied")
    for scenario in (GroupShift(make(frame)), ClassSplit(make(frame), 1)):
        with pytest.raises(ConfigError, match=r"'approved' or 'denied'.*dataset\.positive"):
            scenario.build()
    with pytest.raises(ConfigError, match="must be one of two classes"):
        make(frame, positive="granted")
    assert make(frame, positive="approved").fingerprint != make(frame, positive="denied").fingerprint
    assert ClassSplit(from_arrays({"x": frame["x"], "y": frame["y"]}), 1).build().positive_class is None


def test_the_positive_class_from_the_command_line(cli):
    frame = loans(1, 2)
    np.savez("t.npz", x=frame["x"], y=frame["y"], group=frame["sex"])
    words = ["scenario=adult_shift", "dataset=npz", "dataset.path=t.npz", "train.steps=1", "figures=false"]
    assert cli(*words, "dataset.positive=1")[0] == 0
    assert records()[0]["positive_class"] == 1


def test_predict_reads_the_training_file_as_training_did():
    rows = [
        f"{n % 4},{'?' if n % 7 == 0 else n}.5,{['01', '2', '', '1.5'][n % 4]},{['NA', 'EU'][n % 2]},"
        f"{['TRUE', 'FALSE'][n % 3 > 0]},{-9 if n % 5 else n},id {n},{['Zebra', 'ant', 'cat', 'Dog'][n % 4]}"
        for n in range(200)
    ]
    Path("t.csv").write_text("\n".join(["X,hours,code,region,member,debt,id,y", *rows]).replace("?.5", "?"))
    dataset = table("t.csv", "y", group="region", categorical="code", missing=-9, ignore="id")
    scenario = ClassSplit(dataset, 2, setting="class")
    result = load_run(quick_run(scenario, Joint(), train={"steps": 100}).folder)
    assert result.classes.tolist() == ["ant", "cat", "Dog", "Zebra"]
    batch = scenario.build().test[1]
    file_rows = dataset.frames[1].index[batch.rows.numpy()] - 2
    for frame in (pd.read_csv("t.csv"), pd.read_csv("t.csv", dtype=str, keep_default_na=False)):
        assert (result.predict(frame) == frame["y"]).all()
        with result.model.evaluating(), torch.no_grad():
            as_trained = result.learner.scores(batch.load().x, None).double().softmax(1)
        assert np.array_equal(result.predict_proba(frame.iloc[file_rows]), as_trained)
    assert result.predict(frame[:0]).shape == (0,)
    with pytest.raises(DataError, match="'many' in the column 'hours'"):
        result.predict(frame.assign(hours="many"))
    with pytest.raises(DataError, match="no column 'code'"):
        result.predict(frame.drop(columns="code"))


def test_codes_that_pandas_has_merged_are_refused():
    Path("t.csv").write_text("version;size;y\n" + "1.1;0,5;0\n1.10;1,5;1\n" * 20)
    dataset = table("t.csv", "y", categorical="version", decimal="comma")
    result = quick_run(ClassSplit(dataset, 1, setting="class"), Naive(), train={"steps": 50})
    with pytest.raises(DataError, match="dtype=str"):
        result.predict(pd.read_csv("t.csv", sep=";"))
    assert result.predict(pd.read_csv("t.csv", sep=";", dtype=str)).numpy().tolist() == [0, 1] * 20


@pytest.mark.parametrize("setting", ["task", "domain", "class"])
def test_a_split_predicts_its_own_labels(setting):
    points = blobs(4, 100)
    dataset = from_arrays({"x": points.train.x, "y": 10 + 5 * points.train.y})
    scenario = ClassSplit(dataset, 2, class_order=[25, 10, 20, 15], setting=setting)
    result = load_run(quick_run(scenario, Joint(), train={"steps": 60}).folder)
    for task, samples in enumerate(scenario.build().test):
        x, labels = samples.load().x, 10 + 5 * samples.label
        chosen, probabilities = result.predict(x, task), result.predict_proba(x, task)
        assert (chosen == labels).double().mean() == result.record["accuracy_matrix"][task][-1] > 0.6
        assert result.classes[probabilities.argmax(1)].tolist() == chosen.tolist()
        assert probabilities.sum(1) == pytest.approx(1)
        assert (probabilities > 0).sum(1).max() == (4 if setting == "class" else 2)
        assert torch.equal(result.predict_outputs(x, task) == samples.y, chosen == labels)
    if setting == "domain":
        with pytest.raises(ConfigError, match=r"needs task=0\.\.1"):
            result.predict(x)


def test_the_rotations_of_a_class_share_its_probability(digits):
    result = quick_run(Rotated(digits, [0, 90], setting="class"), Joint(), train={"steps": 60})
    x = digits.test.x.rot90(1, (2, 3))
    by_output = result.model(x).softmax(1).detach().numpy()
    assert result.predict_proba(x) == pytest.approx(by_output[:, :10] + by_output[:, 10:], abs=1e-5)
    assert (result.predict(x).numpy() == digits.test.y).mean() > 0.5


@pytest.mark.parametrize("method", [NCM, Ridge, ICaRL, SLDA])
def test_only_logits_become_probabilities(method):
    points = blobs(4, 50)
    result = quick_run(ClassSplit(points, 2, setting="class"), method(), train={"steps": 2})
    chosen = result.predict(points.test.x).tolist()
    assert result.decision_function(points.test.x).argmax(1).tolist() == chosen
    if method is SLDA:
        assert result.predict_proba(points.test.x).argmax(1).tolist() == chosen
    else:
        with pytest.raises(ConfigError, match="decision_function"):
            result.predict_proba(points.test.x)


def test_a_configs_notes_are_not_passed_to_constructors():
    points = blobs(4, 50)
    result = quick_run(ClassSplit(points, 2, setting="class"), Naive(), train={"steps": 2})
    for node in (result.record["config"]["model"], result.record["config"]["strategy"]["naive"]):
        node["_variables_"] = {"p": 0.5}
    (result.folder / "results.json").write_text(json.dumps(result.record))
    assert torch.equal(load_run(result.folder).predict(points.test.x), result.predict(points.test.x))
