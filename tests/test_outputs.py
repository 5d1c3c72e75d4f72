"""Standard streams and output paths that cannot be written as usual."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import records

ONLINE = ["online", "stream=experts", "learner=hedge", "rounds=50", "figures=false", "threads=1"]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")


def redirected(redirection, *arguments, **environment):
    """The command line under a shell's redirection. Otherwise its output is a pipe whose reader has left."""
    reader, writer = os.pipe()
    os.close(reader)
    words = ["bash", "-c", f'exec "$@" {redirection}', "bash", sys.executable, "-m", "cl_bench", *arguments]
    with os.fdopen(writer) as unread:
        return subprocess.run(
            words, stdout=unread, stderr=subprocess.PIPE, text=True, timeout=120, env=os.environ | environment
        )


@pytest.mark.parametrize("redirection", ["2>&1", ">/dev/full 2>&1", ">&- 2>&-"])
def test_a_sweep_finishes_with_nowhere_to_print(redirection):
    Path("loud.py").write_text(
        "import sys\n"
        "from cl_bench.online.learners import Hedge\n"
        "class Loud(Hedge):\n"
        "    def start(self):\n"
        "        super().start()\n"
        "        print('started', flush=True)\n"
        "        print('started', file=sys.stderr)\n"
    )
    done = redirected(redirection, *ONLINE, "-m", "learner._target_=loud.Loud", "seed=0,1,2", "workers=1")
    assert (done.returncode, [record["status"] for record in records()]) == (0, ["finished"] * 3)


def test_a_run_on_a_full_disk_finishes_and_warns_once():
    done = redirected(">/dev/full", *ONLINE)
    assert (done.returncode, records()[0]["status"]) == (0, "finished")
    assert done.stderr.splitlines() == [
        "warning: Cannot write to standard output: No space left on device. results.json is not affected."
    ]


@pytest.mark.parametrize(
    ("redirection", "status", "error"),
    [("", 141, ""), (">/dev/full", 1, "error: Cannot write to standard output: No space left on device.\n")],
)
def test_compare_writes_its_files_and_reports_the_lost_table(cli, redirection, status, error):
    cli(*ONLINE)
    done = redirected(redirection, "compare", "outputs", "--csv", "all.csv", PYTHONUNBUFFERED="1")
    assert (done.returncode, done.stderr) == (status, error)
    assert "hedge" in Path("all.csv").read_text()


def test_an_ascii_stdout_gets_escapes(cli):
    for seed in (0, 1):
        cli(*ONLINE, f"seed={seed}")
    done = redirected(">printed", "compare", "outputs", PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (0, "")
    assert Path("printed").read_text() == cli("compare", "outputs")[1].encode("ascii", "backslashreplace").decode()
    assert r"\xb1" in Path("printed").read_text()


@pytest.mark.parametrize("flag", ["--csv", "--latex", "--html"])
def test_an_export_that_cannot_be_written_is_named(cli, flag):
    cli(*ONLINE)
    for path in (".", "outputs", "absent/file", "/dev/full", "x" * 300):
        status, _, error = cli("compare", "outputs", flag, path)
        assert (status, error.startswith(f"error: Cannot write {path}: "), error.count("\n")) == (1, True, 1)


def test_an_export_goes_through_a_link(cli):
    cli(*ONLINE)
    Path("link.csv").symlink_to("paper.csv")
    assert cli("compare", "outputs", "--csv", "link.csv")[0] == 0
    assert "hedge" in Path("paper.csv").read_text()


@pytest.mark.parametrize("words", [[], ["resume=true"], ["-m", "seed=0,1"]])
@pytest.mark.parametrize("folder", ["taken", "taken/below", "x" * 300], ids=["a file", "under a file", "too long"])
def test_an_output_folder_that_cannot_be_made_is_named(cli, words, folder):
    Path("taken").touch()
    status, _, error = cli(*ONLINE, *words, f"output_dir={folder}")
    assert (status, folder in error, error.count("\n")) == (1, True, 1)


def test_a_read_only_run_is_shown_if_finished_and_otherwise_refused(cli):
    cli(*ONLINE)
    [folder] = Path("outputs").iterdir()
    (folder / ".lock").unlink(missing_ok=True)
    folder.chmod(0o555)
    # Root writes anywhere, unless it gives that right up.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    words = [*as_user, sys.executable, "-m", "cl_bench", *ONLINE, "resume=true"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, done.stderr, "finished already" in done.stdout) == (0, "", True)
    record = folder / "results.json"
    record.write_text(record.read_text().replace('"finished"', '"running"'))
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith(f"error: Cannot continue {folder}: Permission denied")) == (1, True)
