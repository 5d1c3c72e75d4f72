import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, SMALL, command, records

# Each may import only from those before it.
LAYERS = [
    "tables",
    "data",
    "objectives",
    "transforms",
    "scenarios",
    "models",
    "strategies",
    "metrics",
    "diagnostics",
    "training",
    "online",
    "results",
    "interop",
]
LAYERS += ["description", "logger_view", "assembly", "first_record", "trained", "running", "api", "lightning"]
LAYERS += ["online_api", "testing", "cli", "__main__"]


def test_imports_go_one_way():
    for path in (ROOT / "cl_bench").rglob("*.py"):
        own = path.relative_to(ROOT / "cl_bench").parts[0].removesuffix(".py")
        modules = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        used = {module.split(".")[1] for module in modules if module.startswith("cl_bench.")}
        allowed = LAYERS[: LAYERS.index(own) + 1] if own in LAYERS else LAYERS if own == "__init__" else []
        assert used & set(LAYERS) <= set(allowed), path


def test_the_light_packages_never_import_torch():
    code = (
        "import importlib, pkgutil, sys, cl_bench, cl_bench.metrics, cl_bench.online_api, cl_bench.tables.encoding\n"
        "import cl_bench.results as results\n"
        "for module in pkgutil.walk_packages(results.__path__, 'cl_bench.results.'):\n"
        "    importlib.import_module(module.name)\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a process that finds cl_bench's wheel, and the example plugin's, installed."""
    folder = tmp_path_factory.mktemp("installed")
    for name, source in [("package", ROOT), ("plugin", ROOT / "examples/plugin")]:
        shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns(".*", "outputs", "build", "*.egg-info"))
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
        subprocess.run([*pip, "--target", folder / "site", folder / name], check=True)
    return {**os.environ, "PYTHONPATH": str(folder / "site")}


def test_the_wheel_has_every_file_and_every_config_composes(installed):
    site = Path(installed["PYTHONPATH"], "cl_bench")
    sources = [*(ROOT / "cl_bench").rglob("*.py"), *(ROOT / "cl_bench").rglob("*.*ml")]
    assert [path for path in sources if not (site / path.relative_to(ROOT / "cl_bench")).exists()] == []
    assert [path for path in (ROOT / "conf").rglob("*.yaml") if not (site / path.relative_to(ROOT)).exists()] == []
    code = (
        "import hydra, json\n"
        "from cl_bench.cli.catalog import CONFIG_FOLDER, read_catalog\n"
        "with hydra.initialize_config_dir(str(CONFIG_FOLDER), version_base='1.3'):\n"
        "    track = lambda g: 'online' if g in ('stream', 'learner', 'detector', 'adaptation') else 'config'\n"
        "    done = [hydra.compose(track(g), [f'{g}={n}']) for g, names in read_catalog({}).items() for n in names]\n"
        "print(json.dumps([str(CONFIG_FOLDER), len(done)]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], env=installed)
    assert json.loads(printed) == [str(site / "conf"), len(list(ROOT.glob("conf/*/*.yaml")))]


def test_an_installed_plugin_of_each_kind_runs_and_is_listed(installed):
    choices = ["strategy=[shrink,replay]", "scenario=sliding", "model=gated", "metrics=[accuracy,worst_task]"]
    program = Path(installed["PYTHONPATH"], "bin/cl-bench")
    subprocess.run([program, *choices, "dataset=mnist_5k"], env=installed, check=True)
    [record] = records()
    assert (record["scenario"], record["strategy"]) == ("sliding", "shrink+replay")
    assert record["metrics"]["worst_task_accuracy"] == min(row[-1] for row in record["accuracy_matrix"]) > 0.4
    assert "each boundary. [plugin: example" in command("list", env=installed).stdout


def test_a_name_clash_is_an_error(cli):
    Path("mine/strategy").mkdir(parents=True)
    Path("mine/strategy/ewc.yaml").write_text("# @package strategy.ewc\n_target_: cl_bench.strategies.Naive\n")
    status, _, error = cli("--config-dir", "mine", *SMALL)
    assert status == 1
    assert "strategy=ewc is defined twice" in error


def test_a_plugin_yaml_without_its_package_line_is_explained(cli):
    Path("mine/strategy").mkdir(parents=True)
    Path("mine/strategy/plain.yaml").write_text("_target_: cl_bench.strategies.Naive\n")
    assert "# @package strategy.<its name>" in cli("strategy=plain", "--config-dir", "mine", *SMALL)[2]
