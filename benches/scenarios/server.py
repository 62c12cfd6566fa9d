"""`regie serve`: many streaming sessions at once, a kill under load, and the latency that it adds."""

import asyncio
import itertools
import json
import random
import resource
import signal
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from statistics import median, quantiles
from typing import Any

from harness import HOST, TIMEOUT, Bench, figure, options, require

CONCURRENCY = 256


@dataclass
class Connection:
    """Just enough HTTP/1.1, since a full client would be slower than the server that it measures."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, method: str, path: str, body: object = None) -> bytes:
        """Returns the head of the response."""
        data = "" if body is None else json.dumps(body)
        headers = f"Host: {HOST}\r\nContent-Type: application/json\r\nContent-Length: {len(data)}\r\n"
        self.writer.write(f"{method} {path} HTTP/1.1\r\n{headers}\r\n{data}".encode())
        head = await self.reader.readuntil(b"\r\n\r\n")
        require(head.startswith(b"HTTP/1.1 2"), f"{method} {path} was answered {head.decode()}")
        return head

    async def call(self, method: str, path: str, body: object = None) -> Any:
        head = await self.send(method, path, body)
        length = int(head.lower().partition(b"content-length:")[2].split()[0])
        return json.loads(await self.reader.readexactly(length))

    async def result_event(self) -> Any:
        """Reads a chunked stream of events to its end."""
        events = b""
        while size := int(await self.reader.readline(), 16):
            events += (await self.reader.readexactly(size + 2))[:-2]
        _, found, data = events.partition(b"event: result\ndata:")
        require(bool(found), f"a stream ended without a result: {events[-300:]!r}")
        return json.loads(data)

    async def added_ms(self) -> float:
        """Runs a task, and returns how much longer the client waited than the task took."""
        started = time.perf_counter()
        task = await self.call("POST", "/v1/tasks?wait=true", {"input": "Answer this ticket."})
        waited = (time.perf_counter() - started) * 1000
        require_completed(task)
        return waited - int(task["duration_ms"])

    def close(self) -> None:
        self.writer.close()


async def connect(port: int) -> Connection:
    return Connection(*await asyncio.open_connection(HOST, port))


def require_completed(task: Any) -> None:
    require(task["status"] == "completed", f"a task did not complete: {task}")


async def hold_streams(bench: Bench, sessions: int) -> None:
    bench.write_job(concurrency=sessions, provider="h2c = true")
    server = bench.serve()
    port = server.port()
    opening = asyncio.Semaphore(CONCURRENCY)
    held = most = 0

    async def session(number: int) -> None:
        nonlocal held, most
        async with opening:
            connection = await connect(port)
            task = await connection.call("POST", "/v1/tasks", {"input": "Hello.", "session": f"s{number}"})
            await connection.send("GET", f"/v1/tasks/{task['id']}/events")
        held += 1
        most = max(most, held)
        with closing(connection):
            require_completed(await connection.result_event())
        held -= 1

    await asyncio.gather(*map(session, range(sessions)))
    server.kill()
    in_flight = bench.stats().peak_in_flight
    figure("streams held at once", f"{most:,}", f"{sessions:,}", most == sessions)
    figure("most requests in flight at the model server", f"{in_flight:,}")
    figure("peak RSS", f"{server.peak_mib:.0f} MiB")
    require(min(most, in_flight) >= sessions, "the sessions were never all live at once; try a longer --hold")


async def survive_kill(bench: Bench, tasks: int) -> None:
    bench.write_job(CONCURRENCY)
    server = bench.serve()
    port = server.port()
    accepted: list[str] = []

    async def submit() -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError), closing(await connect(port)) as connection:
            while server.status is None:
                accepted.append((await connection.call("POST", "/v1/tasks", {"input": "Hello."}))["id"])
                if len(accepted) >= tasks:
                    server.kill()

    await asyncio.gather(*(submit() for _ in range(32)))
    server.wait(-signal.SIGKILL)
    before = bench.stats().served
    with closing(await connect(bench.serve().port())) as connection:
        for name in accepted:
            while (task := await connection.call("GET", f"/v1/tasks/{name}"))["status"] == "running":
                await asyncio.sleep(0.05)
            require_completed(task)
    after = bench.stats().served - before
    figure("accepted before kill -9, and completed", f"{len(accepted):,}")
    figure("model requests before the kill, after it", f"{before:,}, {after:,}")
    require(after > 0, "the kill interrupted nothing")


async def added_latency(bench: Bench, seconds: float) -> None:
    bench.write_job(CONCURRENCY)
    port = bench.serve().port()
    idle = [await connect(port) for _ in range(CONCURRENCY)]
    added: list[float] = []

    async def one() -> None:
        connection = idle.pop() if idle else await connect(port)
        added.append(await connection.added_ms())
        idle.append(connection)

    async def flood() -> None:
        while time.monotonic() < started + seconds:
            await one()

    started, cpu = time.monotonic(), time.process_time()
    await asyncio.gather(*(flood() for _ in range(CONCURRENCY)))
    elapsed = time.monotonic() - started
    peak = len(added) / elapsed
    figure("peak rate", f"{peak:,.0f} tasks/s")
    figure("share of a core that this client used for it", f"{(time.process_time() - cpu) / elapsed:.0%}")

    # Arrivals do not wait for answers, so a stall is seen by every request that it would delay.
    added.clear()
    rng, started = random.Random(1), time.monotonic()
    async with asyncio.TaskGroup() as group:
        for due in itertools.accumulate(rng.expovariate(peak / 2) for _ in range(int(peak / 2 * seconds))):
            await asyncio.sleep(started + due - time.monotonic())
            group.create_task(one())
    p99 = quantiles(added, n=100, method="inclusive")[98]
    figure("at half of it", f"{len(added) / (time.monotonic() - started):,.0f} tasks/s")
    figure("added latency, median", f"{median(added):.1f} ms")
    figure("added latency, p99", f"{p99:.1f} ms", "< 10 ms", p99 < 10)
    for connection in idle:
        connection.close()


def main() -> None:
    parser = options(__doc__, tasks=5000)
    parser.add_argument("--hold", default="20s", help="the model's latency while the streams are opened")
    parser.add_argument("--seconds", type=float, default=15, help="at the peak rate, and again at half of it")
    args = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for sim, phase, size in (
        (f"--latency {args.hold} --turns 1", hold_streams, args.tasks),
        ("--latency 50ms", survive_kill, args.tasks),
        ("--latency 5ms", added_latency, args.seconds),
    ):
        with Bench(args.bin, 0, sim) as bench:
            asyncio.run(asyncio.wait_for(phase(bench, size), TIMEOUT))


if __name__ == "__main__":
    main()
