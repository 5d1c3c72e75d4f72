"""Options are checked against their type annotations, the same way from YAML and from Python."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Literal, ParamSpec, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, validate_call

from cl_bench.errors import ConfigError

Setting = Literal["task", "domain", "class"]
Share = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, Field(coerce_numbers_to_str=True)]
"""A name from the user's data, which YAML reads as a number if it looks like one."""
Fraction = Annotated[float, Field(ge=0, le=1)]

_P = ParamSpec("_P")
_R = TypeVar("_R")
_RULES = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, defer_build=True)


def explain(error: ValidationError, prefix: str) -> ConfigError:
    """One sentence per bad option, where pydantic gives one per branch of a union."""
    problems: dict[object, str] = {}
    for problem in error.errors():
        option = problem["loc"][0] if problem["loc"] else ""
        given = "" if problem["type"].startswith("missing") else f"={problem['input']!r}"
        problems.setdefault(option, f"{prefix}{option}{given}: {problem['msg']}.")
    return ConfigError(" ".join(problems.values()))


def checked(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make a function or an `__init__` raise `ConfigError` for arguments that break its annotations."""
    validated = validate_call(config=_RULES)(function)
    owner = function.__qualname__.removesuffix(".__init__")
    names = list(inspect.signature(function).parameters)
    positional = int(names[:1] == ["self"])

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> _R:
        # By keyword, so that errors give the option's name and not its position.
        by_name = dict(zip(names[positional:], args[positional:], strict=False))
        try:
            return validated(*args[:positional], *args[len(names) :], **by_name, **kwargs)
        except ValidationError as error:
            raise explain(error, f"{owner}: ") from None

    return call


def position_of(name: str, names: Sequence[object]) -> int | None:
    """Where a name that the user typed stands among those of their data, whatever its letter case."""
    return next((index for index, known in enumerate(names) if str(known).casefold() == name.casefold()), None)


class Section(BaseModel):
    """A block of the config, checked as a whole."""

    model_config = ConfigDict(**_RULES, extra="forbid", frozen=True)
    prefix: ClassVar[str] = ""

    @classmethod
    def parse(cls, values: object) -> Self:
        try:
            return cls.model_validate({} if values is None else values)
        except ValidationError as error:
            raise explain(error, cls.prefix) from None


class Configurable:
    """Remembers the arguments that it was made with, so that a run's record can state them."""

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        instance._arguments = (args, kwargs)
        return instance

    @classmethod
    def default_name(cls) -> str:
        """In records of runs made from Python: the class's own `name`, or its name in snake case."""
        own = vars(cls).get("name")
        return own if isinstance(own, str) and own else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()

    def as_made(self) -> Self:
        """Another one, as this was before anything changed it."""
        args, kwargs = self._arguments
        return type(self)(*args, **kwargs)

    def options(self) -> dict[str, Any]:
        args, kwargs = self._arguments
        bound = inspect.signature(type(self).__init__).bind_partial(self, *args, **kwargs)
        bound.apply_defaults()
        options = {}
        for name, value in list(bound.arguments.items())[1:]:
            kind = bound.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                options.update(value)
            elif kind is not inspect.Parameter.VAR_POSITIONAL:
                options[name] = value
        return options
