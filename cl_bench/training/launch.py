"""Starts the other processes of a run on this machine, or joins those that torchrun has started."""

import os
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import cloudpickle
import torch.distributed as dist

from cl_bench.errors import ConfigError, LostProcessError, UserError
from cl_bench.training.ranks import Ranks

Follower = Callable[[Ranks], object]

# How long the first process has to notice by itself that another has died. In a collective on a GPU it never would.
_GRACE_SECONDS = 30


def torchrun_ranks() -> Ranks | None:
    if not dist.is_available() or not dist.is_torchelastic_launched() or int(os.environ["WORLD_SIZE"]) == 1:
        return None
    return Ranks(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")))


@contextmanager
def launched(follow: Follower, device_type: str, per_node: int, n_nodes: int) -> Iterator[Ranks]:
    """This process's place among the run's. Those that are started here call `follow`."""
    backend = "cpu:gloo,cuda:nccl" if device_type == "cuda" else "gloo"
    given = torchrun_ranks()
    if given is not None:
        if (given.per_node, given.size) != (per_node, per_node * n_nodes):
            raise ConfigError(
                f"torchrun has started {given.size} processes. For one run on them all, set "
                f"trainer.devices={given.per_node} +trainer.num_nodes={given.size // given.per_node}."
            )
        # The group is kept for any later run of the program, as torchrun's store takes each name only once.
        if not dist.is_initialized():
            dist.init_process_group(backend)
        with losses_explained():
            yield given
    elif n_nodes > 1:
        raise ConfigError(f"Start each of trainer.num_nodes={n_nodes} with torchrun --nnodes={n_nodes}.")
    elif per_node == 1:
        yield Ranks()
    else:
        with _with_children(follow, backend, per_node) as ranks, losses_explained():
            yield ranks


@contextmanager
def losses_explained() -> Iterator[None]:
    """A process learns of another's end through an error of the transport."""
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error).lower():
            raise
        raise LostProcessError(
            "Another process of this run has ended. The same command with resume=true continues."
        ) from error


@contextmanager
def _with_children(follow: Follower, backend: str, size: int) -> Iterator[Ranks]:
    if dist.is_initialized():
        raise ConfigError(
            "This process is in a process group already. Start it with torchrun, or set trainer.devices=1."
        )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cl_bench-")))
        try:
            (folder / "work").write_bytes(cloudpickle.dumps(follow))
        except Exception as error:  # Pickling fails with an error of any class.
            raise ConfigError(
                f"This run cannot be sent to other processes ({error}). Start it with torchrun, which needs no pickle."
            ) from error
        children = [_start_child(folder, backend, rank, size) for rank in range(1, size)]
        stack.callback(_end, children)
        _await_start(children, folder)
        _join_group(folder, backend, 0, size)
        stack.callback(dist.destroy_process_group)
        done = threading.Event()
        stack.callback(done.set)
        threading.Thread(target=_watch, args=(children, done), daemon=True).start()
        try:
            yield Ranks(0, size, size)
        except LostProcessError as error:
            raise LostProcessError(f"{error}{_last_words(folder)}") from None


def _start_child(folder: Path, backend: str, rank: int, size: int) -> subprocess.Popen[bytes]:
    # Lightning's loggers read the rank as they are imported.
    variables = os.environ | {"RANK": str(rank), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-m", __name__, str(folder), backend, str(rank), str(size)]
    # In a session of its own, out of the terminal's reach: the first process passes a Ctrl-C on between two steps.
    return subprocess.Popen(
        command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    )


def _await_start(children: list[subprocess.Popen[bytes]], folder: Path) -> None:
    """Joining the group would wait for half an hour on a process that has failed to start."""
    while len(list(folder.glob("ready-*"))) < len(children):
        if any(child.poll() is not None for child in children):
            raise LostProcessError(f"Another process of this run could not start.{_last_words(folder)}")
        time.sleep(0.02)


def _join_group(folder: Path, backend: str, rank: int, size: int) -> None:
    # Gloo would listen on the machine's public address.
    loopback = os.environ.get("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with patch.dict(os.environ, GLOO_SOCKET_IFNAME=loopback):
        dist.init_process_group(backend, init_method=(folder / "store").as_uri(), rank=rank, world_size=size)


def _watch(children: list[subprocess.Popen[bytes]], done: threading.Event) -> None:
    while not done.wait(1):
        if any(child.poll() for child in children) and not done.wait(_GRACE_SECONDS):
            print("error: Another process of this run has ended. resume=true continues.", file=sys.stderr, flush=True)
            os._exit(1)


def _end(children: list[subprocess.Popen[bytes]]) -> None:
    """They hold nothing that must be written."""
    for child in children:
        child.kill()
        child.communicate()


def _last_words(folder: Path) -> str:
    return "".join(
        f"\nProcess {path.name.removeprefix('error-')}: {path.read_text()}" for path in folder.glob("error-*")
    )


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # Returns when the parent's end of the pipe is closed.
    os._exit(1)


def _child_main(folder: Path, backend: str, rank: int, size: int) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        follow = cloudpickle.loads((folder / "work").read_bytes())
        (folder / f"ready-{rank}").touch()
        _join_group(folder, backend, rank, size)
        with losses_explained():
            follow(Ranks(rank, size, size))
    except BaseException as error:
        if not isinstance(error, LostProcessError) and folder.exists():
            reason = str(error) if isinstance(error, UserError) else traceback.format_exc()
            (folder / f"error-{rank}").write_text(reason)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    _child_main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
