"""Detectors on the loss are quiet whatever its distribution, and still find a rise."""

import numpy as np
import pytest
import yaml
from helpers import ROOT

import calibrate
from cl_bench.online import detectors

ANY_LOSS = [kind for kind in calibrate.ON_THE_LOSS if kind.watches == "loss"]


@pytest.mark.parametrize("kind", calibrate.ON_THE_LOSS)
def test_at_most_5_of_100_stationary_streams_alarm(kind):
    names = ["0.1%", "1%", "5%", "45%", "improving", "normal", "Pareto"]
    alarmed = {name: calibrate.alarmed_percent(kind(), name, 100, seed=0) for name in names}
    assert {name: percent for name, percent in alarmed.items() if percent and percent > 5} == {}


@pytest.mark.parametrize("kind", calibrate.ON_THE_LOSS)
def test_a_rise_from_a_low_error_rate_is_found_quickly(kind):
    found = calibrate.detection(kind(), "1% to 20%", 40, seed=0)
    assert found["detection_delay"] < 45
    assert found["miss_rate"] <= 0.05


@pytest.mark.parametrize("kind", ANY_LOSS)
@pytest.mark.parametrize("factor", [2**-12, 2**20])
def test_alarms_do_not_depend_on_the_unit_of_the_loss(kind, factor):
    losses = calibrate.draw_losses("exponential", 5, seed=0) * np.repeat([1, 3], 500)
    alarms = calibrate.raised(kind(), losses)
    assert all(alarms)
    assert calibrate.raised(kind(), losses * factor) == alarms


def test_without_its_additions_each_of_rivers_detectors_is_rivers_own():
    from river import drift

    [losses] = calibrate.draw_losses("1% to 50%", 1, seed=0)
    for ours, theirs in [
        (detectors.ADWIN(scale=None), drift.ADWIN(delta=0.15, clock=8)),
        (detectors.DDM(prior_errors=None), drift.binary.DDM(warm_start=150, drift_threshold=3.5)),
    ]:
        first = next(at for at, loss in enumerate(losses) if theirs.update(loss) or theirs.drift_detected)
        assert calibrate.raised(ours, losses[None])[0][0] == first


@pytest.mark.parametrize("kind", calibrate.DETECTORS)
def test_the_command_line_has_the_defaults_that_were_measured(kind):
    options = yaml.safe_load((ROOT / f"conf/detector/{kind.default_name()}.yaml").read_text())
    del options["_target_"]
    assert options == kind().options()
