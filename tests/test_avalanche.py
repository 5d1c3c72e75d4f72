import subprocess
import sys

import pytest
import torch
from helpers import SGD, SMALL, Spy, quick_run, records, weights
from test_data import write_idx

from cl_bench import load_run
from cl_bench.errors import ConfigError
from cl_bench.interop import AvalanchePlugin, avalanche_dataset
from cl_bench.interop.lookup import avalanche
from cl_bench.scenarios import ClassSplit, Given
from cl_bench.strategies import EWC, Naive
from cl_bench.testing import check_strategy


def test_without_the_extra_the_choices_say_how_to_install_it(cli, monkeypatch):
    monkeypatch.setattr("cl_bench.extras.find_spec", lambda name: None)
    for choice in (["strategy=avalanche", *SMALL], ["scenario=avalanche", "dataset.benchmark=SplitMNIST"]):
        assert "pip install '.[avalanche]'" in cli(*choice)[2]


@pytest.fixture
def classic(digits, tmp_path):
    """Avalanche's own benchmarks, on real digits."""
    pytest.importorskip("avalanche")
    write_idx(tmp_path / "data/MNIST/raw", digits)
    return avalanche("benchmarks.classic")


def test_matrix_and_backward_transfer_agree_with_avalanches_metrics(classic):
    benchmark = classic.SplitMNIST(5, seed=1, dataset_root="data")
    spy = Spy(at_end=lambda model, _: model.snapshot())
    result = quick_run(Given(avalanche_dataset(benchmark)), spy, train={"batch_size": 16, "outputs": "seen"})
    assert result.record["setting"] == "class"

    measures, model = avalanche("evaluation.metrics"), result.model.snapshot()
    evaluator = avalanche("training.plugins").EvaluationPlugin(
        measures.accuracy_metrics(experience=True), measures.bwt_metrics(stream=True), loggers=[]
    )
    theirs = avalanche("training").Naive(
        model=model, optimizer=None, train_epochs=0, eval_mb_size=500, evaluator=evaluator
    )
    theirs.make_optimizer = lambda **_: None
    for stage, trained in enumerate(result.strategies["spy"].ends):
        theirs.train(benchmark.train_stream[stage])
        model.load_state_dict(trained.state_dict())
        model.head.stage = stage
        found = theirs.eval(benchmark.test_stream)
        column = [found[f"Top1_Acc_Exp/eval_phase/test_stream/Task000/Exp{task:03}"] for task in range(5)]
        assert column == pytest.approx([row[stage] or 0 for row in result.record["accuracy_matrix"]])
    assert found["StreamBWT/eval_phase/test_stream"] == pytest.approx(result.metrics["backward_transfer"])


@pytest.mark.parametrize("setting", ["task", "class"])
def test_empirical_ewc_equals_avalanches_at_batch_size_one(classic, digits, setting):
    def final(strategy):
        scenario = ClassSplit(digits, [2, 2, 2], setting=setting, samples_per_task=30)
        return weights(quick_run(scenario, strategy, optimizer=SGD, train={"batch_size": 1}))

    # Avalanche's penalty has no factor of one half.
    ours = final(EWC(strength=1.0, fisher="empirical"))
    theirs = final(AvalanchePlugin("EWCPlugin", {"ewc_lambda": 0.5}))
    assert (ours - theirs).norm() < 1e-3 * (ours - final(Naive())).norm()


PLUGINS = {
    "EWCPlugin": {"ewc_lambda": 100},
    "SynapticIntelligencePlugin": {"si_lambda": 100},
    "MASPlugin": {},
    "LwFPlugin": {},
    "AGEMPlugin": {"patterns_per_experience": 50, "sample_size": 20},
    "RWalkPlugin": {"ewc_lambda": 10, "delta_t": 2},
    "LFLPlugin": {"lambda_e": 1.0},
    "FeatureDistillationPlugin": {},
    "MIRPlugin": {"batch_size_mem": 10},
}


@pytest.mark.parametrize("setting", ["task", "class"])
@pytest.mark.parametrize("plugin", PLUGINS)
def test_loss_and_gradient_plugins_run_and_act(classic, digits, plugin, setting):
    scenario, train = ClassSplit(digits, [2, 2, 2], setting=setting, samples_per_task=100), {"batch_size": 10}
    result = quick_run(scenario, AvalanchePlugin(plugin, PLUGINS[plugin]), train=train)
    assert not torch.equal(weights(result), weights(quick_run(scenario, Naive(), train=train)))
    assert torch.equal(weights(load_run(result.folder)), weights(result))


def test_synaptic_intelligence_on_a_cpu_is_as_if_it_copied_the_weights(classic, digits, monkeypatch):
    from avalanche.training.plugins import SynapticIntelligencePlugin

    def extract_copies(model, target, excluded):
        for name, weight in SynapticIntelligencePlugin.allowed_parameters(model, excluded):
            target[name].data = weight.detach().flatten().clone()

    def final():
        scenario = ClassSplit(digits, [2, 2, 2], setting="class", samples_per_task=100)
        return weights(quick_run(scenario, AvalanchePlugin(SynapticIntelligencePlugin(100)), train={"steps": 4}))

    ours = final()
    monkeypatch.setattr(SynapticIntelligencePlugin, "extract_weights", staticmethod(extract_copies))
    assert torch.equal(ours, final())


@pytest.mark.parametrize("plugin", ["EWCPlugin", "SynapticIntelligencePlugin", "MASPlugin"])
def test_plugins_resume(classic, plugin):
    check_strategy(lambda: AvalanchePlugin(plugin, PLUGINS[plugin]), settings=["class"])


def test_a_plugin_that_holds_a_loader_says_that_it_cannot_resume(classic):
    with pytest.raises(AssertionError, match="cannot be resumed, as AGEMPlugin holds objects"):
        check_strategy(lambda: AvalanchePlugin("AGEMPlugin", PLUGINS["AGEMPlugin"]), settings=["class"])


@pytest.mark.parametrize(
    ("plugin", "reason"),
    [
        ("ReplayPlugin", "replaces the data loader"),
        ("GDumbPlugin", "changes the data set"),
        ("BiCPlugin", "cannot run here"),
        ("SupervisedPlugin", "neither the loss nor"),
        ("EWCPlugn", "Did you mean EWCPlugin"),
    ],
)
def test_other_plugins_are_refused_with_the_reason(classic, plugin, reason):
    with pytest.raises(ConfigError, match=reason):
        AvalanchePlugin(plugin)


@pytest.mark.parametrize(
    ("benchmark", "options", "setting"),
    [
        ("SplitMNIST", "{n_experiences:5,return_task_id:true,class_ids_from_zero_in_each_exp:true}", "task"),
        ("PermutedMNIST", "{n_experiences:2}", "domain"),
    ],
)
def test_a_benchmark_is_a_scenario_on_the_command_line(classic, cli, benchmark, options, setting):
    choice = ["scenario=avalanche", f"dataset.benchmark={benchmark}", f"+dataset.options={options}", "data_dir=data"]
    status, _, error = cli(*choice, "figures=false", "strategy=replay")
    assert status == 0, error
    [record] = records()
    assert (record["dataset"], record["setting"]) == (benchmark, setting)
    assert record["metrics"]["average_accuracy"] > 0.8


def test_importing_the_interop_does_not_import_avalanche():
    code = "import sys, cl_bench.interop; sys.exit('avalanche' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
