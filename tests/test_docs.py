"""Runs what the README and the docs tell a reader to run, on small data and for a step or two."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SMALL, records
from PIL import Image
from test_data import write_idx

import reference
from cl_bench.cli import workers
from cl_bench.cli.outcome import attempt
from cl_bench.data import Split

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These have tests of their own, which set up a cluster or find the real files.
ELSEWHERE = ("hydra/launcher=", "model=timm", "scenario=adult_shift")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [
        shlex.split(rest[1], comments=True)
        for line in lines
        if (rest := re.match(r"(?:python -m cl_bench|scripts/run) (.*)", line))
    ]


@pytest.fixture
def readers_files(digits, monkeypatch):
    train, test = (Split(split.x[::10], split.y[::10]) for split in (digits.train, digits.test))
    write_idx(Path("data/MNIST/raw"), replace(digits, train=train, test=test))
    monkeypatch.setenv("CL_BENCH_DATA_DIR", str(Path("data").resolve()))
    for name in ("arrays.npz", "cifar10_7k.npz"):
        np.savez(name, x=test.x.numpy(), y=test.y)
    for row in range(40):
        (folder := Path("photos", f"kind {test.y[row]}")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(test.x[row, 0].numpy()).save(folder / f"{row}.png")
    rows = {
        "day": pd.date_range("2024-01-01", periods=60),
        "age": range(60),
        "sex": ["f", "m", "m"] * 20,
        "bought": [0, 1] * 30,
    }
    pd.DataFrame(rows).to_csv("customers.csv", index=False)
    shutil.copytree(ROOT / "examples/my_method", "my_method")
    # A job of each method stands for a sweep.
    monkeypatch.setattr(workers, "start_importing", lambda with_torch: None)
    monkeypatch.setattr(workers, "run_all", lambda jobs: (attempt(job) for job in jobs if job.config["seed"] == 0))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_run(page, cli, readers_files):
    for words in commands(page):
        if any(marker in word for marker in ELSEWHERE for word in words):
            continue
        for needle, module in [("avalanche", "avalanche"), ("optuna", "optuna")]:
            if any(needle in word for word in words):
                pytest.importorskip(module)
        smaller = ["figures=false", "repeats=2" if words[0] == "online" else "train.steps=1"]
        status, _, error = cli(*words, *([] if words[0] in ("compare", "list") or "--cfg" in words else smaller))
        assert status == 0, (words, error)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_runs(page):
    names = {"__name__": "reader"}
    for block in blocks(page, "python"):
        exec(block, names)
    assert list(Path("outputs").glob("*/results.json"))


def test_the_walk_through_shows_the_example_files():
    page, folder = ROOT / "docs/plugins.md", ROOT / "examples/my_method"
    assert blocks(page, "python")[0] == (folder / "feature_anchor.py").read_text()
    assert blocks(page, "yaml")[0] == (folder / "strategy/feature_anchor.yaml").read_text()


def test_the_experiment_file_runs(cli):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/paper.yaml").write_text(blocks(ROOT / "docs/plugins.md", "yaml")[1])
    for strategy in ("naive", "replay"):
        assert cli("--config-dir", "mine", "experiment=paper", f"strategy={strategy}", *SMALL)[0] == 0
    naive, replay = (record["config"] for record in records())
    assert (naive["optimizer"]["lr"], naive["train"]["epochs"]) == (0.03, 2)
    assert (replay["optimizer"]["lr"], replay["strategy"]["replay"]["capacity"]) == (0.1, 500)


def test_the_reference_is_that_of_the_source():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "Run scripts/reference.py."


def test_links_lead_somewhere():
    for page in PAGES:
        for target, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8"))
        ):
            target = target or page.name
            assert (page.parent / target).exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page, anchor)
