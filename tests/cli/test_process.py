"""The program as a process: signals, pipes, and its help."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

PROGRAM = [sys.executable, "-m", "hedgecast"]
AUDIT = ["--prob", "p", "--outcome", "y"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_quietly_and_leaves_nothing(tmp_path, number):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [*PROGRAM, "audit", "-", *AUDIT], stdin=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
    ) as process:
        deadline = time.monotonic() + 120
        while not list(tmp_path.rglob("piped")) and process.poll() is None:
            assert time.monotonic() < deadline, "it never began to read its input"
            time.sleep(0.02)
        process.send_signal(number)
        assert process.wait(60) == 128 + number
        assert not process.stderr.read().strip()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("style", [[], ["--json"]])
def test_a_closed_pipe_is_no_failure(run, style):
    Path("a.csv").write_text("p,y\n0.5,1\n")
    with subprocess.Popen(
        [*PROGRAM, "audit", "a.csv", *AUDIT, *style], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_flag_shows_no_value(run):
    assert "bool" not in run("apply", "--help").stdout.lower()
