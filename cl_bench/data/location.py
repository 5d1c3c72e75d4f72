"""Where public data sets live, and how they get there."""

import os
import socket
import tempfile
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path

import platformdirs

from cl_bench.errors import DataError

SILENCE_SECONDS = 4
_STALL_SECONDS = 60


def data_folder(data_dir: Path | None) -> Path:
    chosen = data_dir or os.environ.get("CL_BENCH_DATA_DIR") or platformdirs.user_cache_path("cl_bench")
    return Path(chosen).expanduser()


def ensure_files(title: str, root: Path, files: list[Path], fetch: Callable[[Path], object], download: bool) -> None:
    """See that `files` exist under `root`, calling `fetch(folder)` to download them if they do not."""
    if all((root / file).is_file() for file in files):
        return
    advice = (
        f"Put the unpacked files {', '.join(file.name for file in files)} in {root / files[0].parent}, "
        "or set data_dir. dataset=mnist_5k works now: it needs no download."
    )
    if not download:
        raise DataError(f"{title} is not on disk and download=false. {advice}")
    # torchvision opens its connections without a timeout, and would wait on a silent host for minutes.
    usual_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(SILENCE_SECONDS)
    try:
        (root / files[0].parent).mkdir(parents=True, exist_ok=True)
        # Only whole files move into place, so neither a kill nor a second job can leave half of one.
        with tempfile.TemporaryDirectory(dir=root, prefix=".download-") as staging:
            try:
                fetch(Path(staging))
            except TimeoutError:
                if not any(path.is_file() and path.stat().st_size for path in Path(staging).rglob("*")):
                    raise
                # The host does answer, and so is worth waiting for.
                socket.setdefaulttimeout(_STALL_SECONDS)
                fetch(Path(staging))
            for file in files:
                (staging / file).replace(root / file)
    except (OSError, RuntimeError, HTTPException) as error:
        reason = str(error).strip().splitlines()[-1:] or [type(error).__name__]
        raise DataError(f"{title} is not on disk and could not be downloaded ({reason[0]}). {advice}") from error
    finally:
        socket.setdefaulttimeout(usual_timeout)
