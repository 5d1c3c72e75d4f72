"""What a stream must provide, checked so that the author of a new one is told what is missing."""

from typing import get_args

import numpy as np

from cl_bench.errors import ConfigError
from cl_bench.online.streams import Arms, Block, Classification, Convex, Stream
from cl_bench.online.streams.base import Kind

_BASES = {"convex": Convex, "classification": Classification, "bandit": Arms, "slate": Arms}


def check_stream(stream: Stream) -> None:
    name = type(stream).__name__
    if getattr(stream, "kind", None) not in get_args(Kind):
        raise ConfigError(f"The stream {name} must set `kind` to one of: {', '.join(get_args(Kind))}.")
    if not isinstance(stream, base := _BASES.get(stream.kind, Stream)):
        raise ConfigError(
            f"The stream {name} is of kind {stream.kind}, so must subclass cl_bench.online.{base.__name__}."
        )
    if not hasattr(stream, "width"):
        raise ConfigError(f"The stream {name} must set `width`: the length of its context, or else of an action.")


def check_block(stream: Stream, block: object, rounds: int) -> None:
    """Wrong shapes would otherwise broadcast, and give wrong figures without an error."""
    name, leading = type(stream).__name__, (rounds, stream.repeats)
    if not isinstance(block, Block):
        raise ConfigError(f"{name}.draw must return a cl_bench.online.Block, not {type(block).__name__}.")
    needed: dict[str, tuple[int, ...]] = {"truth": leading}
    if isinstance(stream, Classification):
        needed = {"truth": (*leading, stream.outputs), "context": (*leading, stream.width)}
    elif stream.kind == "slate":
        needed["expected"] = (*leading, stream.width)
    for part, values in vars(block).items():
        shape = needed.get(part, () if values is None else leading)
        if np.shape(values)[: len(shape)] != shape:
            found = "None" if values is None else f"of shape {np.shape(values)}"
            raise ConfigError(f"{name}.draw gave `{part}` {found}. Its shape must start with {shape}: rounds, repeats.")
