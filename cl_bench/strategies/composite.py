"""Several strategies acting as one, and the checks that they fit the scenario and each other."""

import difflib
import inspect
from collections.abc import Callable, Mapping, Sequence
from itertools import permutations
from types import CodeType
from typing import Any

from torch import Tensor

from cl_bench.errors import ConfigError
from cl_bench.models import Classifier
from cl_bench.scenarios import Batch, Samples, Spec
from cl_bench.seeding import generator
from cl_bench.strategies.base import Step, Strategy, Task

Strategies = Strategy | Sequence[Strategy] | Mapping[str, Strategy]

_HOOKS = [name for name, value in vars(Strategy).items() if inspect.isfunction(value) and not name.startswith("_")]
_CLASHES = {
    ("predicts", "predicts"): "both decide the predictions",
    ("replaces_loss", "replaces_loss"): "both replace the task loss",
    ("chooses_data", "chooses_data"): "both choose the training data",
    ("isolates", "isolates"): "both decide which weights a task may change",
    ("isolates", "rehearses"): "{0} fixes the weights of old tasks, so the old samples of {1} could teach nothing",
    ("isolates", "chooses_data"): "{0} trains each task's weights on that task alone, and {1} mixes the tasks",
    ("chooses_data", "rehearses"): "{0} already decides which old samples are trained on",
    ("closed_form", "needs_steps"): "{0} takes no gradient steps for {1} to act on",
}


class Composite(Strategy):
    """Calls each hook on the members, in the order given."""

    transient = ("_active",)

    def __init__(self, strategies: Strategies) -> None:
        self.members = _by_name(strategies)
        self.name = "+".join(self.members)
        self.needs = frozenset(need for member in self.members.values() for need in member.needs)
        self.resets_optimizer = any(member.resets_optimizer for member in self.members.values())
        # Steps can take a quarter of a millisecond, so they call only the hooks that do something.
        self._active = {hook: self._overrides(hook) for hook in _HOOKS}
        roles: dict[str, set[str]] = {name: {*member.roles} for name, member in self.members.items()}
        for name, member in self.members.items():
            if type(member).predict is not Strategy.predict:
                roles[name].add("predicts")
            if "reweights" not in member.roles:
                roles[name].add("needs_steps")
        for first, second in permutations(roles, 2):
            for (first_role, second_role), reason in _CLASHES.items():
                if first_role in roles[first] and second_role in roles[second]:
                    raise ConfigError(f"{first} and {second} cannot be combined: {reason.format(first, second)}.")

    def _overrides(self, hook: str) -> list[Callable[..., Any]]:
        default = getattr(Strategy, hook)
        return [getattr(member, hook) for member in self.members.values() if getattr(type(member), hook) is not default]

    def check_needs(self, spec: Spec, scenario: str) -> None:
        unmet = {
            "task_identity": spec.setting != "task"
            and f"the task's identity at test time, which the {spec.setting} setting withholds. "
            "Use scenario.setting=task",
            "boundaries": not spec.boundaries and f"task boundaries, which {scenario} does not give",
            "groups": not spec.own_groups and "a group for each sample, which this data set does not have",
            "past_data": False,
        }
        for name, member in self.members.items():
            for need in sorted(member.needs):
                if need not in unmet:
                    raise ConfigError(f"{name} needs {need!r}, which is not one of {', '.join(unmet)}.")
                if unmet[need]:
                    raise ConfigError(f"{name} needs {unmet[need]}.")

    def reseed(self, seed: int, *position: int) -> None:
        for name, member in self.members.items():
            member.rng = generator(seed, f"strategy {name}", *position)

    def setup(self, model: Classifier, spec: Spec) -> None:
        for member in self.members.values():
            member.spec = spec
            member.setup(model, spec)

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples | None:
        # Weights come first, as they must be ready for a closed form, and a skipped stage must not hide a task.
        for name, member in sorted(self.members.items(), key=lambda item: "reweights" not in item[1].roles):
            own_view = Task(
                task.index, task.train, task.past if "past_data" in member.needs else (), self.prepare_batch
            )
            if (chosen := member.begin_task(model, own_view, data)) is None:
                if "chooses_data" not in member.roles:
                    raise ConfigError(f"{name}'s begin_task returned None. Return `data` to train on it.")
                return None
            data = chosen
        return data

    def prepare_batch(self, batch: Batch) -> Batch:
        for prepare in self._active["prepare_batch"]:
            batch = prepare(batch)
        return batch

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        terms: dict[str, Tensor] = {}
        for loss in self._active["loss"]:
            added = loss(model, step)
            if not isinstance(added, dict) or not all(isinstance(term, Tensor) for term in added.values()):
                raise ConfigError(
                    f"{loss.__qualname__} must return a dict of tensors, as in {{'penalty': term}}, not {added!r}."
                )
            for name, term in added.items():
                if name == "task" and name in terms:
                    raise ConfigError(f"Two strategies of {self.name} replace the task loss.")
                terms[name] = terms[name] + term if name in terms else term
        return terms

    def before_update(self, model: Classifier, step: Step) -> None:
        for hook in self._active["before_update"]:
            hook(model, step)

    def after_update(self, model: Classifier, step: Step) -> None:
        for hook in self._active["after_update"]:
            hook(model, step)

    def end_task(self, model: Classifier, task: Task) -> None:
        for hook in self._active["end_task"]:
            hook(model, task)

    def predict(self, model: Classifier, x: Tensor, task_id: int | None) -> Tensor:
        return next(iter(self._active["predict"]), super().predict)(model, x, task_id)

    def memory_bytes(self) -> int | None:
        sizes = [member.memory_bytes() for member in self.members.values()]
        return None if None in sizes else sum(filter(None, sizes))

    def state_dict(self) -> dict[str, Any]:
        return {name: member.state_dict() for name, member in self.members.items()}

    def load_state_dict(self, state: dict[str, Any], model: Any = None) -> None:
        for name, member in self.members.items():
            member.load_state_dict(state[name], model)


def _by_name(strategies: Strategies) -> dict[str, Strategy]:
    if isinstance(strategies, Mapping):
        members = list(strategies.values())
    else:
        members = list(strategies) if isinstance(strategies, list | tuple) else [strategies]  # type: ignore[list-item]
    if not members:
        raise ConfigError("Choose at least one strategy; naive is plain training.")
    for member in members:
        if not isinstance(member, Strategy):
            raise ConfigError(f"A strategy must be an instance of cl_bench.Strategy, not {member!r}.")
        _refuse_misnamed_hooks(type(member))
    names = list(strategies) if isinstance(strategies, Mapping) else [member.name for member in members]
    if len(set(names)) < len(names):
        raise ConfigError(f"A strategy is given twice in {names}. Pass a dict to name each one.")
    return dict(zip(names, members, strict=True))


def _refuse_misnamed_hooks(kind: type) -> None:
    """A method that is named like a hook, but that nothing calls, would leave the strategy silently idle."""
    methods = [value for parent in kind.__mro__ for value in vars(parent).values() if inspect.isfunction(value)]
    called = {name for method in methods for name in _names_in(inspect.unwrap(method).__code__)}
    for name, _ in inspect.getmembers(kind, inspect.isfunction):
        like_a_hook = name.startswith(("on_", "before_", "after_")) or difflib.get_close_matches(
            name, _HOOKS, cutoff=0.85
        )
        if like_a_hook and name not in {*_HOOKS, *called} and not name.startswith("_"):
            raise ConfigError(f"Nothing would call {kind.__name__}.{name}. The hooks are {', '.join(_HOOKS)}.")


def _names_in(code: CodeType) -> set[str]:
    return {*code.co_names}.union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
