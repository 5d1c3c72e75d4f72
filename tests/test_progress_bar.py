import os
import pty
import re
import termios
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from cl_bench.results.console import Console

NOTE = "epoch 12/50, loss 0.31"
LABEL = "task 10/20, balancing"


def on_a_terminal(show):
    """All that `show(console)` writes to a terminal of 80 columns."""
    leader, follower = pty.openpty()
    termios.tcsetwinsize(follower, (24, 80))
    with os.fdopen(follower, "w", encoding="utf-8") as terminal, redirect_stdout(terminal), redirect_stderr(terminal):
        show(Console())
    written = b""
    with os.fdopen(leader, "rb", buffering=0) as screen, suppress(OSError):  # Linux's way to say that it has ended
        while chunk := screen.read(4096):
            written += chunk
    return written.decode()


def left_on_screen(written):
    lines = []
    for line in written.split("\n"):
        shown = ""
        for frame in line.split("\r"):
            shown = frame + shown[len(frame) :]
        lines.append(shown.rstrip())
    return lines


def test_a_resumed_bar_shows_label_note_and_time_left_and_leaves_nothing_behind():
    def show(console):
        console.progress(LABEL, 40_000, 50_000, "epoch 11/50, loss 0.35")
        time.sleep(0.2)
        console.progress(LABEL, 40_010, 50_000, NOTE)
        console.progress("task 11/20", 1, 9)
        console.finish({"status": "failed"}, Path("run"))

    written = on_a_terminal(show)
    frames = re.split(r"[\r\n]", written)
    assert max(map(len, frames)) <= 80
    [frame] = [frame for frame in frames if NOTE in frame]
    minutes = re.fullmatch(rf"{LABEL} \|.+\| 40010/50000, (\d+):\d\d left, {NOTE}", frame)[1]
    # 9,990 steps at ten in 0.2 s. Were the steps before the resume counted, no time would be left.
    assert int(minutes) >= 3
    assert any(re.fullmatch(r"task 11/20 \|.+\| 1/9, \? left", frame) for frame in frames)
    assert left_on_screen(written) == ["Record: run/results.json", ""]


def test_a_pipe_gets_no_bar(capsys):
    console = Console()
    console.progress(LABEL, 1, 2, NOTE)
    console.progress(LABEL, 2, 2, NOTE)
    assert capsys.readouterr() == ("", "")
