import math
import shutil
from functools import partial
from pathlib import Path

import fairlearn.metrics as fairlearn
import numpy as np
import pytest
import torch
from helpers import Spy, quick_run, records
from scipy import stats
from torch.nn.functional import cross_entropy

from cl_bench.data import adult, two_groups
from cl_bench.errors import ConfigError, DataError
from cl_bench.metrics import wilson_interval
from cl_bench.models import MLP
from cl_bench.scenarios import Coloured, GroupShift, Samples
from cl_bench.strategies import DER, EWC, SLDA, GroupDRO, GroupReweight, Naive, Replay


def gaps(record):
    return [stage["equal_opportunity_gap"] for stage in record["curves"]["stage"]]


def test_the_synthetic_shift_has_its_known_answer_and_reweighting_undoes_it(cli):
    for strategy in ("naive", "group_reweight"):
        cli(
            "scenario=synthetic_shift",
            f"strategy={strategy}",
            "train.batch_size=512",
            "figures=false",
            f"output_dir={strategy}",
        )
    known = stats.norm.cdf(1) - stats.norm.cdf(1 + math.log(0.25) / 2)
    assert gaps(records("naive")[0]) == pytest.approx([0, known], abs=0.03)
    assert gaps(records("group_reweight")[0]) == pytest.approx([0, 0], abs=0.03)


def test_adult_is_read_whole(real_data):
    dataset = adult(["sex", "race"], real_data("adult").parent, download=False)
    assert (len(dataset.train), len(dataset.test), dataset.classes) == (32561, 16281, ["<=50K", ">50K"])
    assert (dataset.train.y.sum(), dataset.test.y.sum(), len(dataset.groups)) == (7841, 3846, 10)


def test_a_cut_adult_file_is_refused(real_data):
    shutil.copytree(real_data("adult"), "adult")
    lines = Path("adult/adult.data").read_text().splitlines(keepends=True)
    Path("adult/adult.data").unlink()
    Path("adult/adult.data").write_text("".join(lines[:999]))
    with pytest.raises(DataError, match="999 rows, not 32,561"):
        adult(data_dir=".")


def test_on_adult_the_gap_rises_and_the_remedy_takes_most_of_it_back(cli, real_data):
    real_data("adult")
    for strategy in ("naive", "group_reweight"):
        assert cli("scenario=adult_shift", f"strategy={strategy}", "figures=false", f"output_dir={strategy}")[0] == 0
    [naive], [remedy] = records("naive"), records("group_reweight")
    before, after = gaps(naive)
    assert after - before > 0.2
    assert after - gaps(remedy)[1] > (after - before) / 2
    assert remedy["metrics"]["average_accuracy"] > naive["metrics"]["average_accuracy"] - 0.02


@pytest.fixture(scope="module")
def shift():
    return GroupShift(two_groups(4000))


def test_the_records_rates_equal_fairlearns(shift):
    result, test = quick_run(shift, Naive(), train={"epochs": 10}), Samples.concatenate(shift.build().test).load()
    measures = {
        name: getattr(fairlearn, name) for name in ("true_positive_rate", "false_positive_rate", "selection_rate")
    }
    seen = {
        "y_true": test.y.numpy(),
        "y_pred": result.predict(test.x).numpy(),
        "sensitive_features": test.group.numpy(),
    }
    theirs = fairlearn.MetricFrame(metrics=measures, **seen).by_group
    for name in measures:
        assert [group[name][-1] for group in result.record["groups"].values()] == pytest.approx(theirs[name].tolist())
    assert result.metrics["equalized_odds_gap"] == pytest.approx(fairlearn.equalized_odds_difference(**seen))
    assert result.record["groups"]["b"]["trials"]["true_positive_rate"][-1] == ((test.group == 1) & (test.y == 1)).sum()


@pytest.mark.parametrize(("hits", "trials"), [(0, 5), (3, 7), (400, 400)])
def test_intervals_equal_scipys(hits, trials):
    assert wilson_interval(hits, trials) == pytest.approx(
        list(stats.binomtest(hits, trials).proportion_ci(method="wilson")), abs=1e-9
    )


def test_reweighting_restores_the_earlier_shares(shift):
    spy = Spy(lambda _, step: (step.task.index, (2 * step.batch.group + step.batch.y).bincount(step.batch.weights, 4)))
    steps = quick_run(shift, [GroupReweight(), spy]).strategies["spy"].steps
    first, second = (sum(mass for task, mass in steps if task == wanted) for wanted in (0, 1))
    torch.testing.assert_close(second / second.sum(), first / first.sum())


def test_given_weights(shift):
    spy = Spy(
        lambda _, step: set(
            zip(step.batch.group.tolist(), step.batch.y.tolist(), step.batch.weight.tolist(), strict=True)
        )
    )
    assert quick_run(shift, [GroupReweight({"B": [2, 4]}), spy]).strategies["spy"].steps[0] == {
        (0, 0, 1),
        (0, 1, 1),
        (1, 0, 2),
        (1, 1, 4),
    }
    with pytest.raises(ConfigError, match="weights for any of"):
        quick_run(shift, GroupReweight({"c": 2}))


def test_group_dro_follows_the_papers_update(shift):
    def look(_, step):
        losses, cell = (
            cross_entropy(step.logits.detach(), step.batch.y, reduction="none"),
            2 * step.batch.group + step.batch.y,
        )
        return cell.bincount(losses) / cell.bincount(), cell.bincount(step.batch.weight)

    shares = torch.full((4,), 0.25)
    for losses, used in (
        quick_run(shift, [GroupDRO(0.5), Spy(look)], train={"batch_size": 400}).strategies["spy"].steps[:5]
    ):
        shares = shares * (0.5 * losses).exp()
        torch.testing.assert_close(used, shares / shares.sum())


def test_a_group_balanced_memory(shift):
    assert quick_run(shift, Replay(100, memory="group_balanced")).strategies[
        "replay"
    ].memory.contents().group.bincount().tolist() == [50, 50]


@pytest.mark.parametrize(
    ("remedy", "other"),
    [(GroupReweight, partial(EWC, 0.1)), (GroupReweight, SLDA), (GroupDRO, DER), (GroupDRO, Replay)],
)
def test_remedies_compose(shift, remedy, other):
    alone, together = (
        quick_run(shift, members, MLP([]), train={"epochs": 3}).record for members in (other(), [other(), remedy()])
    )
    assert alone["groups"] != together["groups"]


def test_colour_is_tied_to_the_label_as_asked_and_misleads_a_naive_model(digits):
    scenario = Coloured(digits, ties=[0.5, 1.0])
    sequence = scenario.build()
    assert [float((task.group == task.y).float().mean()) for task in sequence.train] == pytest.approx(
        [0.5, 1.0], abs=0.04
    )
    batch = sequence.train[0].load()
    assert torch.equal(batch.x.flatten(2).amax(2).argmax(1), batch.group)
    record = quick_run(scenario, Naive(), train={"epochs": 5}).record
    assert np.diff(gaps(record)) > 0.3
