import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state != "" and not state.startswith("Z")


def job(turns=2, calls=1, **tables):
    """On the simulated model, which makes `calls` calls in each turn before its answer."""
    clerk = {"model": "sim/demo", "prompt": "Plan a day in {{ city }}."}
    return {"agents": {"clerk": clerk}, "sim": {"latency": "1ms", "turns": turns, "calls": calls}, **tables}


def cities(count):
    return [{"id": number, "city": f"City {number}"} for number in range(count)]
