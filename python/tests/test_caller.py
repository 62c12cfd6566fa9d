"""A caller in a process of its own: its terminal, its interrupts and its death."""

import collections
import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import cities, is_running, job, until

ROWS = 12
CALLER = f"""
import os, signal, time, regie
signal.signal(signal.SIGINT, signal.default_int_handler)

def work(regie_task_id):
    with open("calls", "a") as calls:
        print(regie_task_id, file=calls)
    while not os.path.exists("go"):
        time.sleep(0.01)

regie.run({job()}, {cities(ROWS)}, tools=[work], output="out.jsonl", concurrency=2)
"""


def calls():
    return Path("calls").read_text().split() if Path("calls").exists() else []


def said():
    return Path("stderr").read_text()


def resume():
    Path("go").touch()
    subprocess.run([sys.executable, "-c", CALLER], check=True, timeout=60)
    results = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [result["status"] for result in results] == ["completed"] * ROWS
    assert collections.Counter(calls()) == {str(number): 1 for number in range(ROWS)}
    return sum(result["tool_errors"] for result in results)


@pytest.fixture
def caller():
    """With two calls under way. `regie` is the id of the binary's process."""
    with open("stderr", "w") as stderr:
        process = subprocess.Popen([sys.executable, "-c", CALLER], stderr=stderr, start_new_session=True)
    try:
        until(lambda: len(calls()) == 2 or process.poll() is not None)
        assert process.poll() is None, said()
        process.regie = int(subprocess.check_output(["pgrep", "-P", str(process.pid)]))
        yield process
    finally:
        process.kill()
        process.wait()


def test_an_interrupt_lets_calls_finish_and_the_same_call_resumes(caller):
    os.killpg(caller.pid, signal.SIGINT)
    until(lambda: "Stopping" in said())
    Path("go").touch()
    caller.wait(20)
    assert said().endswith("KeyboardInterrupt\n")
    assert len(calls()) == 2
    assert resume() == 0


def test_a_second_interrupt_leaves_at_once(caller):
    os.killpg(caller.pid, signal.SIGINT)
    until(lambda: "Stopping" in said())
    os.killpg(caller.pid, signal.SIGINT)
    caller.wait(10)
    assert not is_running(caller.regie)
    assert resume() == 2


def test_the_job_stops_if_the_caller_is_killed(caller):
    caller.kill()
    until(lambda: not is_running(caller.regie), seconds=10)
    assert resume() == 2


def test_a_killed_binary_is_an_error(caller):
    os.kill(caller.regie, signal.SIGKILL)
    assert caller.wait(10) == 1
    assert "regie.Error: Regie ended with status -9" in said()


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", CALLER], stderr=theirs) as process, open(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = terminal.read(1)
        with contextlib.suppress(OSError):  # How Linux says that the other side has closed.
            while piece := terminal.read(4096):
                shown += piece
                if b"\r[" in shown:
                    Path("go").touch()
    assert process.returncode == 0
    assert f"\r[{'-' * 20}] 0 of {ROWS} done".encode() in shown
    assert f"{ROWS} completed".encode() in shown
