"""Starts programs of several processes, on loopback only, and sees that they leave nothing behind."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(per_node, port=None, n_nodes=1, node=0):
    """The words that come between `python` and the program."""
    place = [f"--nnodes={n_nodes}", f"--node-rank={node}", f"--nproc-per-node={per_node}"]
    address = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port or free_port()}"]
    return ["-m", "torch.distributed.run", *place, *address]


def start(*words, folder=".", **variables):
    """Python with these arguments, in a process group of its own, and with a temporary folder of its own."""
    scratch = Path(folder, "tmp").absolute()
    scratch.mkdir(parents=True, exist_ok=True)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    variables = {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1", "TMPDIR": str(scratch), **variables}
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        cwd=folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, seconds=300):
    """(exit status, stdout, stderr)"""
    try:
        output, errors = process.communicate(timeout=seconds)
    finally:
        process.terminate()
    return process.returncode, output, errors


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
