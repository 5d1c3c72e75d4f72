"""The program of a process that `launch` starts. It lives no longer than its parent."""

import os
import shutil
import sys
import threading
import traceback
from pathlib import Path


def _exit_with_parent(folder: Path) -> None:
    os.read(sys.stdin.fileno(), 1)  # Returns when the parent's end of the pipe is closed.
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def main(folder: Path, rank: int, size: int) -> None:
    guard = threading.Thread(target=_exit_with_parent, args=(folder,), daemon=True)
    guard.start()
    # Only now, as it takes seconds.
    from cl_bench.training.launch import serve

    try:
        serve(folder, rank, size)
    except BaseException:
        traceback.print_exc()
        guard.join(0.2)  # The cause may be the parent's death.
        os._exit(1)
    guard.join()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
