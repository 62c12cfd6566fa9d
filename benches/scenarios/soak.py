"""`regie serve` under a steady load with a faulty provider: does anything that it holds keep growing?"""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from harness import HOST, Bench, figure, get, options, require

CLIENTS, SAMPLES = 64, 300
# Growth is clear when it passes both, since small counts swing with the load.
FACTOR, SLACK = 1.2, 8


def sample(pid: int, port: int) -> dict[str, float]:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    metrics = dict(line.rsplit(" ", 1) for line in get(port, "/metrics").decode().splitlines())
    return {
        "RSS in MiB": int(status["VmRSS"].split()[0]) / 1024,
        "open descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": int(status["Threads"]),
        "actors": float(metrics["regie_actors"]),
    }


def client(port: int, times: list[float], end: float) -> int:
    """Runs a task at each of the times, or as soon after as it can, and returns how many it ran."""
    with closing(HTTPConnection(HOST, port, timeout=120)) as connection:
        for count, due in enumerate(times):
            if time.monotonic() > end:
                return count
            time.sleep(max(due - time.monotonic(), 0))
            body = json.dumps({"input": f"Answer the ticket of {due}."})
            connection.request("POST", "/v1/tasks?wait=true", body, {"Content-Type": "application/json"})
            task = json.load(connection.getresponse())
            require(task.get("status") == "completed", f"a task did not complete: {task}")
    return len(times)


def main() -> None:
    parser = options(__doc__, tasks=120_000)
    parser.add_argument("--seconds", type=float, default=600, help="over which the tasks are spread")
    args = parser.parse_args()
    # The server goes first on the way out, which ends the clients.
    with ThreadPoolExecutor(CLIENTS) as pool, Bench(args.bin, 0, "--latency 20ms --error-rate 0.05") as bench:
        bench.write_job(concurrency=CLIENTS)
        server = bench.serve()
        port, start = server.port(), time.monotonic()
        times = [start + args.seconds * number / args.tasks for number in range(args.tasks)]
        clients = [pool.submit(client, port, times[n::CLIENTS], start + args.seconds) for n in range(CLIENTS)]
        samples = []
        for number in range(SAMPLES):
            time.sleep(max(start + args.seconds * number / SAMPLES - time.monotonic(), 0))
            samples.append(sample(server.child.pid, port))
        completed = sum(future.result() for future in clients)
        stats = bench.stats()

    figure("tasks completed", f"{completed:,} of {args.tasks:,}")
    figure("provider faults", f"{stats.failed:,} of {stats.requests:,}")
    growing = []
    third = SAMPLES // 3
    for name in samples[0]:
        first, middle, last = (median(one[name] for one in samples[at : at + third]) for at in (0, third, 2 * third))
        # A rise that has stopped by the middle is a cache filling up.
        if last > max(first * FACTOR, first + SLACK) and last - middle > (last - first) / 4:
            growing.append(name)
        figure(f"{name}, median of each third", f"{first:.0f}, {middle:.0f}, {last:.0f}", "flat", name not in growing)
    require(not growing, f"still growing: {', '.join(growing)}")


if __name__ == "__main__":
    main()
