"""A run of each strategy that version 0.1.0 was stopped in, within a task. The archive must never be regenerated.

Beside each run, `unbroken.pt` has the weights and the matrix with which that version ended when it was not stopped.
"""

import shlex
import tarfile
from pathlib import Path

import pytest
import torch
from helpers import ROOT

from cl_bench import load_run

ARCHIVE = ROOT / "tests/fixtures/format_1_strategies.tar.xz"

with tarfile.open(ARCHIVE) as _archive:
    STRATEGIES = [member.name for member in _archive if member.isdir()]


@pytest.mark.parametrize("name", STRATEGIES)
def test_it_opens_and_resumes_to_that_versions_result(cli, name):
    if name == "avalanche":
        pytest.importorskip("avalanche")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(members=[one for one in archive if Path(one.name).parts[0] == name], filter="data")
    assert {torch.load(path)["format"] for path in Path(name).glob("checkpoint*")} == {1}
    stopped = load_run(name)
    assert stopped.learner.stage + 1 == len(stopped.record["accuracy_matrix"][0])
    assert stopped.predict_outputs(torch.zeros(2, *stopped.learner.spec.input_shape), 0).shape == (2,)

    status, _, error = cli(*shlex.split(stopped.record["environment"]["command"])[3:], f"resume={name}")
    assert status == 0, error
    resumed = load_run(name)
    unbroken = torch.load(Path(name, "unbroken.pt"))
    # Up to the rounding of another machine.
    torch.testing.assert_close(dict(resumed.model.state_dict()), unbroken["model"], atol=1e-4, rtol=1e-3)
    last = [[row[-1] for row in matrix] for matrix in (resumed.record["accuracy_matrix"], unbroken["matrix"])]
    assert last[0] == pytest.approx(last[1], abs=0.02)
