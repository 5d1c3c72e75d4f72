"""Options whose default depends on the run."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

_T = TypeVar("_T")


class Default(Generic[_T]):
    """A strategy's option that the run chooses if it is left at None.

    The run takes the value that was tuned for its setting, model and optimiser. Where there is none, and
    outside a run, it is `untuned`: a value, or a function of the strategy.

    >>> class Method:
    ...     strength = Default(0.1)
    >>> method = Method()
    >>> method.strength = None
    >>> method.strength, [option.key for option in left_to_the_run(method)]
    (0.1, ['method.strength'])
    """

    def __init__(self, untuned: _T | Callable[[Any], _T]) -> None:
        self.untuned = untuned

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.key = f"{vars(owner).get('name', owner.__name__.lower())}.{name}"

    def __get__(self, strategy: object, owner: type) -> _T:
        if strategy is None:
            return cast(_T, self)
        value = vars(strategy).get(self.name)
        if value is not None:
            return value
        return self.untuned(strategy) if callable(self.untuned) else self.untuned

    def __set__(self, strategy: object, value: _T | None) -> None:
        vars(strategy)[self.name] = value


def left_to_the_run(strategy: object) -> list[Default[Any]]:
    """The strategy's options that have been given no value."""
    declared = [getattr(type(strategy), name, None) for name, value in vars(strategy).items() if value is None]
    return [option for option in declared if isinstance(option, Default)]
