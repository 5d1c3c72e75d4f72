"""An Avalanche plugin as a strategy."""

from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from cl_bench.errors import ConfigError
from cl_bench.interop.lookup import avalanche, find
from cl_bench.interop.plugin_state import flatten, rebuild
from cl_bench.models import Classifier
from cl_bench.scenarios import Batch, Samples, Spec
from cl_bench.strategies import Step, Strategy, Task
from cl_bench.strategies.state import tensors_in

_ACTS_THROUGH = {"before_backward", "after_backward", "before_update"}
_REFUSED_HOOKS = {"adaptation": "changes the data set", "eval": "changes evaluation", "epoch": "acts between epochs"}
_REFUSED_NAMES = {"dataloader": "replaces the data loader", "adapted_dataset": "changes the data set"}


class AvalanchePlugin(Strategy):
    """Runs a plugin that works through the loss or the gradients, such as Avalanche's EWC, SI, MAS, LwF or A-GEM.

    `plugin` is an instance, or a name in `avalanche.training.plugins` or a dotted path, made with `options`.
    """

    name = "avalanche"
    needs = frozenset({"boundaries", "one_device"})
    transient = ("plugin", "host", "wrapped", "bridge", "keeps_views")

    def __init__(self, plugin: Any = "LwFPlugin", options: dict[str, Any] | None = None) -> None:
        self.plugin = find(plugin, "training.plugins")(**options or {}) if isinstance(plugin, str) else plugin
        if reason := _refusal(self.plugin):
            raise ConfigError(f"{type(self.plugin).__name__} cannot run here: it {reason}.")
        # On a CPU, Avalanche's SI keeps views of the weights where it means copies, and its penalty would be 0.
        self.keeps_views = isinstance(self.plugin, avalanche("training.plugins").SynapticIntelligencePlugin)
        self.iterations = 0
        self.unsaved = ""

    def setup(self, model: Classifier, spec: Spec) -> None:
        from cl_bench.interop import host

        self.bridge, self.wrapped = host, host.wrap(model, spec)
        self.host = host.Host(type(self.plugin).__name__)
        self.host.show(model=self.wrapped, device=spec.device, train_mb_size=spec.batch_size, is_training=True)
        self.host.show(_criterion=nn.CrossEntropyLoss())

    def _call(self, *hooks: str) -> None:
        for hook in hooks:
            getattr(self.plugin, hook)(self.host)
            if self.keeps_views and hook in ("before_training_exp", "before_training_iteration"):
                kept = self.plugin.ewc_data[0] if hook == "before_training_exp" else self.plugin.syn_data["old_theta"]
                for weight in kept.values():
                    weight.data = weight.data.clone()

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples:
        self._require_state()
        self.host.show(
            experience=self.bridge.experience(task.train.load(), task.index, self.spec),
            clock=SimpleNamespace(train_exp_counter=task.index, train_iterations=self.iterations),
            # The optimiser comes with the first step. Until then, a plugin can only clear gradients.
            optimizer=SimpleNamespace(zero_grad=model.zero_grad),
        )
        self._call("before_training", "before_training_exp")
        return data

    def _require_state(self) -> None:
        if self.unsaved:
            raise ConfigError(f"This run cannot be resumed, as {self.unsaved} Start afresh without resume.")

    def _show_batch(self, batch: Batch, x: Tensor) -> None:
        columns = self.bridge.minibatch(batch, x, self.spec)
        self.host.show(mbatch=columns, mb_x=columns[0], mb_y=columns[1], mb_task_id=columns[2])

    def prepare_batch(self, batch: Batch) -> Batch:
        self._require_state()
        self.host.clock.train_iterations = self.iterations
        self._show_batch(batch, batch.x)
        self._call("before_training_iteration", "before_forward")
        return batch

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        self._show_batch(step.batch, step.x)
        task_loss = self.host._criterion(step.logits, step.batch.y)
        self.host.show(optimizer=step.optimizer, mb_output=step.logits, loss=task_loss.clone())
        self.wrapped.features = step.features
        self._call("after_forward", "before_backward")
        self.wrapped.features = None
        return {"avalanche": self.host.loss - task_loss}

    def before_update(self, model: Classifier, step: Step) -> None:
        self._call("after_backward", "before_update")

    def after_update(self, model: Classifier, step: Step) -> None:
        self._call("after_update", "after_training_iteration")
        self.iterations += 1

    def end_task(self, model: Classifier, task: Task) -> None:
        self._call("after_training_exp", "after_training")
        model.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        """Some plugins hold data loaders. Their runs finish and can be opened, but cannot be resumed."""
        try:
            self.fields = flatten(vars(self.plugin), self.wrapped)
            return super().state_dict()
        except (ConfigError, RecursionError):
            return {"unsaved": f"{type(self.plugin).__name__} holds objects that a checkpoint cannot store."}
        finally:
            vars(self).pop("fields", None)

    def load_state_dict(self, state: dict[str, Any], model: nn.Module | None = None) -> None:
        super().load_state_dict(state, model)
        for name, value in rebuild(vars(self).pop("fields", {}), self.wrapped).items():
            # Into a defaultdict, and not in its place.
            if isinstance(held := getattr(self.plugin, name, None), dict) and isinstance(value, dict):
                held.update(value)
            else:
                setattr(self.plugin, name, value)

    def memory_bytes(self) -> int | None:
        state = self.state_dict()
        return None if state["unsaved"] else sum(tensor.nbytes for tensor in tensors_in(state))


def _refusal(plugin: Any) -> str | None:
    core = avalanche("core")
    if not isinstance(plugin, core.SupervisedPlugin):
        return "is not an Avalanche SupervisedPlugin"
    own = [kind for kind in type(plugin).__mro__ if kind.__module__ not in (core.__name__, "builtins", "abc", "typing")]
    methods = {name: method for kind in own for name, method in vars(kind).items() if hasattr(method, "__code__")}
    hooks = {name for name in methods if name.startswith(("before_", "after_"))}
    mentioned = {name for method in methods.values() for name in method.__code__.co_names}
    reasons = [reason for name, reason in _REFUSED_NAMES.items() if name in mentioned]
    reasons += [reason for word, reason in _REFUSED_HOOKS.items() if any(word in hook for hook in hooks)]
    if not reasons and not any(
        getattr(type(plugin), hook) is not getattr(core.SupervisedPlugin, hook) for hook in _ACTS_THROUGH
    ):
        reasons.append("touches neither the loss nor the gradients")
    return f"{reasons[0]}, and only plugins that work through the loss or the gradients can" if reasons else None
