"""Where public data sets live, and how they get there."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from cl_bench.errors import DataError


def data_folder(data_dir: Path | None) -> Path:
    chosen = data_dir or os.environ.get("CL_BENCH_DATA_DIR") or platformdirs.user_cache_path("cl_bench")
    return Path(chosen).expanduser()


def ensure_files(title: str, root: Path, files: list[Path], fetch: Callable[[Path], object], download: bool) -> None:
    """See that `files` exist under `root`, calling `fetch(folder)` to download them if they do not."""
    if _all_there(root, files):
        return
    folder = root / files[0].parent
    advice = (
        f"Put the unpacked files {', '.join(file.name for file in files)} in {folder}, "
        "or set data_dir. dataset=mnist_5k works now: it needs no download."
    )
    if not download:
        raise DataError(f"{title} is not on disk and download=false. {advice}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _first_or_after(FileLock(folder / ".lock")):
            if _all_there(root, files):
                return
            # Only whole files move into place, so a kill cannot leave half of one.
            with tempfile.TemporaryDirectory(dir=root, prefix=".download-") as staging:
                fetch(Path(staging))
                for file in files:
                    (staging / file).replace(root / file)
    except ConnectionError as error:
        raise DataError(f"{title} is not on disk and could not be downloaded ({error}). {advice}") from error
    except OSError as error:
        raise DataError(f"{title} is not on disk and cannot be put in {root} ({error.strerror}). {advice}") from error


@contextmanager
def _first_or_after(lock: FileLock) -> Iterator[None]:
    """Of the jobs that start together, the first goes ahead and the others wait for it.

    If it fails they all try at once. In turn, each would sit out the timeouts of all before it.
    """
    try:
        lock.acquire(blocking=False)
    except Timeout:
        lock.acquire()
        lock.release()
    try:
        yield
    finally:
        lock.release()


def _all_there(root: Path, files: list[Path]) -> bool:
    return all((root / file).is_file() for file in files)
