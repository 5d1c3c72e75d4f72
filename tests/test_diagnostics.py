import numpy as np
import pytest
import torch
from helpers import Spy, quick_run, records, weights
from torch.nn.functional import cosine_similarity, cross_entropy

from cl_bench import diagnostics
from cl_bench.scenarios import ClassSplit
from cl_bench.strategies import Joint, LoRA, Replay, Ridge
from cl_bench.strategies.parts.fisher import fisher_diagonal


def all_six():
    return [
        diagnostics.GradientCosine(samples=10**4),
        diagnostics.FisherMass(samples=10**4),
        diagnostics.FeatureMap(),
        diagnostics.Interpolation(),
        diagnostics.MemoryComposition(),
        diagnostics.Flips(),
    ]


@pytest.fixture(scope="module")
def scenario(digits):
    return ClassSplit(digits, [2, 2, 2], setting="class")


@pytest.fixture(scope="module")
def result(scenario, tmp_path_factory):
    members = [Replay(60, memory="task_balanced"), Spy(at_end=lambda model, _: model.snapshot())]
    options = {
        "train": {"batch_size": 16, "outputs": "all"},
        "output_dir": tmp_path_factory.mktemp("run"),
        "wandb": {"mode": "disabled"},
    }
    return quick_run(scenario, members, metrics=all_six(), figures=True, **options)


def test_each_has_a_figure_and_none_changes_the_run(result, scenario):
    assert {metric.name for metric in all_six()} <= {path.stem for path in result.folder.glob("*.png")}
    plain = quick_run(scenario, Replay(60, memory="task_balanced"), train={"batch_size": 16, "outputs": "all"})
    assert torch.equal(weights(result), weights(plain))


def test_gradient_cosine(result, scenario):
    def gradient(task):
        batch = scenario.build().train[task].load()
        parts = torch.autograd.grad(cross_entropy(result.model(batch.x), batch.y), list(result.model.parameters()))
        return torch.cat([part.flatten() for part in parts])

    expected = cosine_similarity(gradient(0), gradient(2), dim=0).item()
    assert result.record["gradient_cosine"][-1]["cosines"][0][2] == pytest.approx(expected, abs=1e-4)


def test_fisher_mass_sums_to_the_whole_fisher(result, scenario):
    whole = fisher_diagonal(result.model, scenario.build().train[2], "exact", None)
    layers = result.record["fisher_mass"][-1]
    assert sum(layer["mass"] for layer in layers.values()) == pytest.approx(
        sum(f.sum().item() for f in whole.values()), rel=1e-4
    )
    assert all(0 < layer["error"] < layer["mass"] / 5 for layer in layers.values())


def test_the_line_between_the_weights_ends_at_the_two_stages(result):
    line, matrix = result.record["interpolation"][1], result.record["accuracy_matrix"]
    assert [line["old"][0], line["old"][-1], line["new"][-1]] == pytest.approx(
        [matrix[0][0], matrix[0][1], matrix[1][1]]
    )


def test_the_feature_map_shows_the_features_moving(result):
    before, after = (np.array(result.record["feature_map"][1][moment]) for moment in ("before", "after"))
    both = np.concatenate([before, after])
    assert both[:, 0].var() > both[:, 1].var() > 0
    assert abs(np.corrcoef(both.T)[0, 1]) < 1e-3
    assert np.abs(before - after).mean() > 0.1


def test_memory_composition(result):
    assert [stage["task"] for stage in result.record["memory_composition"]] == [[60], [30, 30], [20, 20, 20]]


def test_flips_account_for_the_matrix_and_name_real_samples(result, digits):
    flips, matrix = result.record["flips"][2], np.array(result.record["accuracy_matrix"])
    assert flips["lost"] - flips["gained"] == pytest.approx(200 * (matrix[:2, 1] - matrix[:2, 2]).sum())
    rows = [example["row"] for example in flips["examples"]]
    assert (
        result.strategies["spy"].ends[1](digits.test.x[rows])[:, :4].argmax(1).tolist() == digits.test.y[rows].tolist()
    )
    assert result.predict(digits.test.x[rows]).tolist() == [example["chosen"] for example in flips["examples"]]


@pytest.mark.parametrize("method", [Joint, LoRA, Ridge])
def test_they_work_with_other_kinds_of_strategy(scenario, method, capsys):
    quick_run(scenario, method(), metrics=all_six(), figures=True)
    assert capsys.readouterr().err == ""


def test_the_toy_scenario_draws_its_boundary(cli):
    assert cli("scenario=toy", "strategy=cumulative", "model.hidden=[64]")[0] == 0
    assert [len(np.unique(stage["plane"])) for stage in records()[0]["decision_boundary"]] == [2, 4, 6]


def test_gradient_cosines_leave_out_what_they_cannot_measure(digits):
    scenario, metrics = ClassSplit(digits, [2, 2], setting="class"), [diagnostics.GradientCosine()]
    assert quick_run(scenario, LoRA(), metrics=metrics).record["gradient_cosine"] == [None, None]
    masked = quick_run(scenario, Replay(), metrics=metrics, train={"outputs": "seen"}).record["gradient_cosine"]
    assert [stage["tasks"] for stage in masked] == [[1], [1, 2]]
