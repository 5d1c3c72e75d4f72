"""What the machine refuses, in the user's terms: a path that cannot be used, or more memory than there is."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from cl_bench.errors import ConfigError, DataError, UserError

_OF_A_PATH = {
    errno.EACCES,
    errno.EEXIST,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOSPC,
    errno.ENOTDIR,
    errno.EPERM,
    errno.EROFS,
}
# PyTorch's words, on the CPU and on a GPU. Its errors' classes would cost an import of torch.
_OF_MEMORY = ("can't allocate memory", "out of memory")
_SIZES = (
    "Lower train.batch_size, train.eval_batch_size or the model's size; online, repeats or the stream's size; "
    "in a sweep, workers."
)


def as_refusal(error: BaseException) -> UserError | None:
    if isinstance(error, OSError) and error.errno in _OF_A_PATH and error.filename:
        return DataError(f"Cannot use {error.filename}: {error.strerror}.")
    from_torch = isinstance(error, RuntimeError) and any(words in str(error) for words in _OF_MEMORY)
    if isinstance(error, MemoryError) or from_torch:
        return ConfigError(f"There is not enough memory. {_SIZES} {' '.join(str(error).split())}".strip())
    return None


@contextmanager
def refusals_explained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (refusal := as_refusal(error)) is None:
            raise
        raise refusal from error
