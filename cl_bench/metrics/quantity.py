"""What a metric declares about each number that it reports."""

from dataclasses import dataclass
from typing import Literal

from cl_bench.errors import ConfigError

Better = Literal["higher", "lower"]


@dataclass(frozen=True)
class Quantity:
    """The direction and the unit of a number.

    `better` is None for a number that only describes a run. A `rate` is in 0..1 and is shown in %, `bytes` are
    shown in MB, and any other unit is written after the number.

    >>> Quantity("lower", "rate")
    Quantity(better='lower', unit='rate')
    """

    better: Better | None
    unit: str = ""

    def __post_init__(self) -> None:
        if self.better not in ("higher", "lower", None) or not isinstance(self.unit, str):
            raise ConfigError(f'{self!r}: better must be "higher", "lower" or None, and the unit must be text.')


HIGHER_RATE = Quantity("higher", "rate")
LOWER_RATE = Quantity("lower", "rate")
