"""The checks, before any training, that strategies are well formed and fit the run and each other."""

import difflib
import inspect
from collections.abc import Mapping
from itertools import permutations
from types import CodeType

from cl_bench.errors import ConfigError
from cl_bench.scenarios import Spec
from cl_bench.strategies.base import Strategy

HOOKS = [name for name, value in vars(Strategy).items() if inspect.isfunction(value) and not name.startswith("_")]

# Each with an argument by which it is known.
_LATER_HOOKS = {"forward": "step", "phases": "data", "depends_on": "task_id"}

# A strategy's roles are those that it declares, and the hooks that it overrides.
_CLASHES = {
    ("predict", "predict"): "both decide the predictions",
    ("forward", "forward"): "both replace the forward pass",
    ("phases", "phases"): "both divide a task into phases",
    ("replaces_loss", "replaces_loss"): "both replace the task loss",
    ("chooses_data", "chooses_data"): "both choose the training data",
    ("isolates", "isolates"): "both decide which weights a task may change",
    ("isolates", "rehearses"): "{0} fixes the weights of old tasks, so the old samples of {1} could teach nothing",
    ("isolates", "chooses_data"): "{0} trains each task's weights on that task alone, and {1} mixes the tasks",
    ("chooses_data", "rehearses"): "{0} already decides which old samples are trained on",
    ("closed_form", "needs_steps"): "{0} takes no gradient steps for {1} to act on",
}


def overrides(strategy: Strategy, hook: str) -> bool:
    method = getattr(type(strategy), hook)
    return method is not getattr(Strategy, hook) and not _is_helper(type(strategy), hook)


def _is_helper(kind: type, hook: str) -> bool:
    """A plugin may have had a helper of that name before it was a hook: it takes other arguments, and is called."""
    if hook not in _LATER_HOOKS:
        return False
    method = getattr(kind, hook)
    if not inspect.isfunction(method):
        return True
    return _LATER_HOOKS[hook] not in inspect.signature(method).parameters and _is_used(hook, kind, apart_from=hook)


def settings_of(strategy: Strategy) -> tuple[str, ...]:
    """The settings in which the strategy can run."""
    declared = type(strategy).settings
    if isinstance(declared, str):
        declared = (declared,)
    # A plugin may keep options of its own under this name.
    if not isinstance(declared, tuple | list | set | frozenset):
        declared = Strategy.settings
    if unknown := set(declared) - set(Strategy.settings):
        raise ConfigError(f"{strategy.name} declares the setting {min(unknown)!r}, which is not task, domain or class.")
    return tuple(setting for setting in Strategy.settings if setting in declared)


def refuse_clashes(members: Mapping[str, Strategy]) -> None:
    roles: dict[str, set[str]] = {}
    for name, member in members.items():
        roles[name] = {*member.roles, *(hook for hook in HOOKS if overrides(member, hook))}
        if "reweights" not in member.roles:
            roles[name].add("needs_steps")
    for first, second in permutations(roles, 2):
        for (first_role, second_role), reason in _CLASHES.items():
            if first_role in roles[first] and second_role in roles[second]:
                raise ConfigError(f"{first} and {second} cannot be combined: {reason.format(first, second)}.")


def require_needs(members: Mapping[str, Strategy], spec: Spec, scenario: str, n_devices: int = 1) -> None:
    # By need: whether it is met, and what to say if not.
    needs = {
        "task_identity": (
            spec.setting == "task",
            f"the task's identity at test time, which the {spec.setting} setting withholds. Use scenario.setting=task",
        ),
        "boundaries": (spec.boundaries, f"task boundaries, which {scenario} does not give"),
        "groups": (spec.own_groups, "a group for each sample, which this data set does not have"),
        "past_data": (True, ""),
        "one_device": (n_devices == 1, f"one device, and this run has {n_devices}. Set trainer.devices=1"),
    }
    for name, member in members.items():
        settings = settings_of(member)
        if spec.setting not in settings:
            raise ConfigError(
                f"{name} is not made for the {spec.setting} setting. Use scenario.setting={' or '.join(settings)}."
            )
        for need in sorted(member.needs):
            if need not in needs:
                raise ConfigError(f"{name} needs {need!r}, which is not one of {', '.join(needs)}.")
            met, lack = needs[need]
            if not met:
                raise ConfigError(f"{name} needs {lack}.")


def refuse_misnamed_hooks(kind: type) -> None:
    """A method that is named like a hook, but that nothing calls, would leave the strategy silently idle."""
    for name, _ in inspect.getmembers(kind, inspect.isfunction):
        if name not in HOOKS and _is_like_a_hook(name) and not _is_used(name, kind):
            raise ConfigError(f"Nothing would call {kind.__name__}.{name}. The hooks are {', '.join(HOOKS)}.")


def _is_like_a_hook(name: str) -> bool:
    if name.startswith("_"):
        return False
    return name.startswith(("on_", "before_", "after_")) or bool(difflib.get_close_matches(name, HOOKS, cutoff=0.85))


def _is_used(name: str, kind: type, apart_from: str = "") -> bool:
    """Whether a method of the class mentions the name."""
    members = [value for parent in kind.__mro__ for key, value in vars(parent).items() if key != apart_from]
    methods = filter(inspect.isfunction, members)
    return any(_mentions(inspect.unwrap(method).__code__, name) for method in methods)


def _mentions(code: CodeType, name: str) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return name in code.co_names or any(_mentions(function, name) for function in inner)
