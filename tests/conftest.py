import os
import socket
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

# Before any library is imported: the tests must not find the user's W&B key, nor write to their home.
_HOME = tempfile.TemporaryDirectory(prefix="cl_bench-home-")
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
os.environ.setdefault("MPLCONFIGDIR", str(Path.home() / ".cache" / "matplotlib"))
for _name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_", "NETRC"))]:
    del os.environ[_name]
os.environ.update(HOME=_HOME.name, WANDB_MODE="disabled", HF_HUB_OFFLINE="1", DISABLE_MPS="1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    look_up = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        assert host in (None, "localhost", "127.0.0.1", "::1"), f"a test tried to reach {host}"
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", ["cl_bench"])


@pytest.fixture(scope="session")
def digits():
    from cl_bench.data import mnist_5k

    return mnist_5k()


@pytest.fixture(scope="session")
def real_data():
    """Gives the path of a file in CL_BENCH_DATA_DIR, or skips the test."""

    def find(name):
        path = Path(os.environ.get("CL_BENCH_DATA_DIR", ""), name)
        if "CL_BENCH_DATA_DIR" not in os.environ or not path.exists():
            pytest.skip(f"needs {name} in CL_BENCH_DATA_DIR")
        return path

    return find


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process. Returns (exit status, stdout, stderr)."""
    from cl_bench.cli.main import main

    def call(*arguments):
        sys.argv[1:] = map(str, arguments)
        try:
            main()
            status = 0
        except SystemExit as exit_:
            status = exit_.code
        return status, *capsys.readouterr()

    return call
