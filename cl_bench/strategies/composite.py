"""Several strategies acting as one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from cl_bench.errors import ConfigError
from cl_bench.models import Classifier, Output
from cl_bench.scenarios import Batch, Samples, Spec
from cl_bench.seeding import generator
from cl_bench.strategies.base import Phase, Step, Strategy, Task
from cl_bench.strategies.checks import HOOKS, overrides, refuse_clashes, refuse_misnamed_hooks

Strategies = Strategy | Sequence[Strategy] | Mapping[str, Strategy]

PER_SAMPLE = ("task", "sample_weight")
"""The names under which a `loss` hook gives a value per sample, and not a term to add."""


class Composite(Strategy):
    """Calls each hook on the members, in the order given."""

    members: dict[str, Strategy]
    hooks: dict[str, list[Callable[..., Any]]]
    """By name, those that do something. A step can take a quarter of a millisecond, and calls no others."""

    def __init__(self, strategies: Strategies) -> None:
        self.members = _by_name(strategies)
        refuse_clashes(self.members)
        members = self.members.values()
        self.name = "+".join(self.members)
        self.needs = frozenset(need for member in members for need in member.needs)
        self.roles = frozenset(role for member in members for role in member.roles)
        self.resets_optimizer = any(member.resets_optimizer for member in members)
        self.scores_are_logits = all(member.scores_are_logits for member in members)
        self._owners = {hook: [name for name, one in self.members.items() if overrides(one, hook)] for hook in HOOKS}
        self.hooks = {hook: [getattr(self.members[name], hook) for name in self._owners[hook]] for hook in HOOKS}

    def owner_of(self, hook: str) -> str | None:
        """The name of the first member that overrides the hook."""
        return next(iter(self._owners[hook]), None)

    def reseed(self, seed: int, *position: int) -> None:
        for name, member in self.members.items():
            member.rng = generator(seed, f"strategy {name}", *position)

    def setup(self, model: Classifier, spec: Spec) -> None:
        for member in self.members.values():
            member.spec = spec
            member.setup(model, spec)

    def _task_for(self, member: Strategy, task: Task) -> Task:
        return Task(task.index, task.train, task.past if "past_data" in member.needs else (), self.prepare_batch)

    def begin_task(self, model: Classifier, task: Task, data: Samples) -> Samples | None:
        # Weights come first, as they must be ready for a closed form, and a skipped stage must not hide a task.
        for name, member in sorted(self.members.items(), key=lambda item: "reweights" not in item[1].roles):
            chosen = member.begin_task(model, self._task_for(member, task), data)
            if chosen is None:
                if "chooses_data" not in member.roles:
                    raise ConfigError(f"{name}'s begin_task returned None. Return `data` to train on it.")
                return None
            data = chosen
        return data

    def phases(self, model: Classifier, task: Task, data: Samples) -> Iterator[Phase]:
        owner = self.owner_of("phases")
        if owner is None:
            yield Phase(data)
            return
        member = self.members[owner]
        phases = member.phases(model, self._task_for(member, task), data)
        for phase in phases if isinstance(phases, Iterable) else [None]:
            if not isinstance(phase, Phase):
                raise ConfigError(f"{owner}'s phases must yield each one, as in `yield Phase(data)`.")
            yield phase

    def prepare_batch(self, batch: Batch) -> Batch:
        for prepare in self.hooks["prepare_batch"]:
            batch = prepare(batch)
        return batch

    def forward(self, model: Classifier, step: Step) -> Output:
        if not self.hooks["forward"]:
            return super().forward(model, step)
        [forward] = self.hooks["forward"]
        output = forward(model, step)
        if not isinstance(output, Output) or len(output.features) != len(step.batch):
            raise ConfigError(
                f"{forward.__qualname__} must return an Output with a row for each of the batch's, as "
                "model.output(step.x, step.batch.task_id) does. Anything more goes in its extras."
            )
        return output

    def loss(self, model: Classifier, step: Step) -> dict[str, Tensor]:
        terms: dict[str, Tensor] = {}
        for loss in self.hooks["loss"]:
            added = loss(model, step)
            if not isinstance(added, dict) or (added and not all(isinstance(term, Tensor) for term in added.values())):
                raise ConfigError(
                    f"{loss.__qualname__} must return a dict of tensors, as in {{'penalty': term}}, not {added!r}."
                )
            for name, term in added.items():
                if name in PER_SAMPLE and name in terms:
                    raise ConfigError(f"Two strategies of {self.name} give the loss its '{name}'.")
                terms[name] = terms[name] + term if name in terms else term
        return terms

    def before_update(self, model: Classifier, step: Step) -> None:
        for hook in self.hooks["before_update"]:
            hook(model, step)

    def after_update(self, model: Classifier, step: Step) -> None:
        for hook in self.hooks["after_update"]:
            hook(model, step)

    def end_task(self, model: Classifier, task: Task) -> None:
        for hook in self.hooks["end_task"]:
            hook(model, task)

    def predict(self, model: Classifier, x: Tensor, task_id: int | None) -> Tensor:
        return self.hooks["predict"][0](model, x, task_id) if self.hooks["predict"] else model(x, task_id)

    def depends_on(self, model: Classifier, task_id: int) -> Iterable[Tensor] | None:
        owner = self.owner_of("predict") or self.owner_of("depends_on")
        return self.members[owner].depends_on(model, task_id) if owner in self._owners["depends_on"] else None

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
        refuse_misnamed_hooks(type(member))
    names = list(strategies) if isinstance(strategies, Mapping) else [member.name for member in members]
    if len(set(names)) < len(names):
        raise ConfigError(f"A strategy is given twice in {names}. Pass a dict to name each one.")
    return dict(zip(names, members, strict=True))
