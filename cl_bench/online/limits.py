"""The most that an online run may keep in one array."""

import math

from cl_bench.errors import ConfigError

MOST_FLOATS = 25 * 10**7


def require_fits(shape: tuple[int, ...], holder: str, keys: str) -> None:
    """Refuse an array before it is made: the system may grant it, and then kill the process as it fills."""
    if math.prod(shape) > MOST_FLOATS:
        sizes = " x ".join(f"{size:,}" for size in shape if size > 1)
        raise ConfigError(f"{holder} needs {sizes} numbers, and the limit is {MOST_FLOATS:,}. Lower {keys}.")
