"""Starts the other processes of a run on this machine, watches them, and ends them."""

import _thread
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cloudpickle
import torch
import torch.distributed as dist
from hydra.core.utils import env_override

from cl_bench.errors import ConfigError, LostProcessError
from cl_bench.stopping import RESUME_ADVICE
from cl_bench.training.ranks import Ranks
from cl_bench.training.roster import Roster

Follower = Callable[[Ranks, Roster], object]

# After a death, the first process has this long to notice it, and is then interrupted.
_NOTICE_SECONDS = 3
# And this long to answer. In a collective on a GPU it never would.
_ANSWER_SECONDS = 30
_LAST_LINES = 20


@contextmanager
def others_started(follow: Follower, ranks: Ranks, device: torch.device) -> Iterator[Roster]:
    """For the length of the block, each of the other ranks is a process that calls `follow`."""
    if dist.is_initialized():
        raise ConfigError(
            "This process is in a process group already. Start it with torchrun, or set trainer.devices=1."
        )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cl_bench-")))
        _write_work(folder / "work", follow)
        roster = _open_roster(folder, 0, ranks.size)
        for rank in range(1, ranks.size):
            stack.enter_context(_child(folder, rank, roster))
        stack.enter_context(roster.failures_shared())
        with env_override(_loopback()):
            stack.enter_context(ranks.connected(roster, device))
        (folder / "work").unlink()  # It may be as large as the data set.
        yield roster


def serve(folder: Path, rank: int, size: int) -> None:
    """What a process that was started here does."""
    roster = _open_roster(folder, rank, size)
    with roster.failures_shared():
        with (folder / "work").open("rb") as file:
            follow: Follower = cloudpickle.load(file)
        follow(Ranks(rank, size, size), roster)


def _write_work(path: Path, follow: Follower) -> None:
    with path.open("wb") as file:
        try:
            cloudpickle.dump(follow, file)
        except OSError:
            raise
        except Exception as error:  # Pickling fails with an error of any class.
            raise ConfigError(
                f"This run cannot be sent to other processes ({error}). Start it with torchrun, which needs no pickle."
            ) from error


def _open_roster(folder: Path, rank: int, size: int) -> Roster:
    # A process that is killed reports nothing, and its watcher takes a moment to.
    return Roster(dist.FileStore(str(folder / "store")), rank, size, patience=2)


def _loopback() -> dict[str, str]:
    """The backends would listen on the machine's public address."""
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return {name: os.environ.get(name, interface) for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")}


@contextmanager
def _child(folder: Path, rank: int, roster: Roster) -> Iterator[None]:
    # Lightning's loggers read the rank as they are imported.
    variables = {"RANK": str(rank), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with (folder / f"stderr-{rank}").open("wb") as errors:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "cl_bench.training.child", str(folder), str(rank), str(roster.size)],
            env=os.environ | variables | _loopback(),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,  # Out of the terminal's reach: the first process passes a Ctrl-C on.
        )
    watcher = _Watcher(child, rank, folder, roster)
    watcher.start()
    with child:
        try:
            yield
        finally:
            roster.is_leaving.set()
            child.kill()  # It holds nothing that must be written.
            watcher.join()


class _Watcher(threading.Thread):
    """Reports a child's death, and sees to it that the first process does not go on without it."""

    def __init__(self, child: subprocess.Popen[bytes], rank: int, folder: Path, roster: Roster) -> None:
        super().__init__(daemon=True)
        self.child = child
        self.rank = rank
        self.folder = folder
        self.roster = roster
        self.can_interrupt = threading.current_thread() is threading.main_thread()

    def run(self) -> None:
        status = self.child.wait()
        message = self._describe(status)
        self.roster.report(LostProcessError(message))
        if self.roster.is_leaving.wait(_NOTICE_SECONDS):
            return
        if self.can_interrupt:
            _thread.interrupt_main()
        if not self.roster.is_leaving.wait(_ANSWER_SECONDS):
            print(f"error: {message}", file=sys.stderr, flush=True)
            shutil.rmtree(self.folder, ignore_errors=True)
            os._exit(1)

    def _describe(self, status: int) -> str:
        ending = f"exited with status {status}"
        if status < 0:
            ending = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        said = (self.folder / f"stderr-{self.rank}").read_text(errors="replace").splitlines()
        return "\n".join([f"Process {self.rank} of this run {ending}. {RESUME_ADVICE}", *said[-_LAST_LINES:]])
