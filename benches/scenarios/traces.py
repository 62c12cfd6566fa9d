"""What exporting every span costs in CPU at a steady pace, and whether all of them arrive."""

from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler

from harness import Bench, figure, options, receiver, require


def varint(data: bytes, at: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def fields(message: bytes, number: int) -> Iterator[bytes]:
    at = 0
    while at < len(message):
        tag, at = varint(message, at)
        if tag & 7 != 2:
            raise ValueError("down to a span, every field of OTLP is length-delimited")
        length, at = varint(message, at)
        if tag >> 3 == number:
            yield message[at : at + length]
        at += length


def count_spans(export: bytes) -> int:
    return sum(1 for resource in fields(export, 1) for scope in fields(resource, 2) for _ in fields(scope, 2))


def main() -> None:
    parser = options(__doc__, tasks=50_000)
    parser.add_argument("--rate", type=int, default=5000, help="turns a second")
    args = parser.parse_args()
    received = 0

    def collect(request: BaseHTTPRequestHandler, body: bytes) -> None:
        nonlocal received
        if request.path == "/v1/traces":
            received += count_spans(body)

    def measure(name: str, env: dict[str, str]) -> tuple[float, int]:
        """CPU seconds, and the spans due: one for each task, request and call."""
        with Bench(args.bin, args.tasks, "--latency 10ms") as bench:
            bench.write_job(concurrency=256, provider=f"requests_per_minute = {args.rate * 60}")
            # A store's CPU would dilute the ratio.
            run = bench.run("--no-store", env=env).wait(0)
            bench.require_all_completed()
            turns, calls = bench.stats().served, sum(result["tool_calls"] for result in bench.results())
        pace = turns / run.seconds
        figure(f"{name}: turns a second", f"{pace:,.0f}", f"{args.rate:,} within 5%", pace >= args.rate * 0.95)
        figure(f"{name}: CPU", f"{run.cpu_seconds:.2f} s")
        return run.cpu_seconds, args.tasks + turns + calls

    plain, _ = measure("without export", {})
    with receiver(collect) as url:
        traced, due = measure("with export", {"OTEL_EXPORTER_OTLP_ENDPOINT": url})
    figure("CPU with export", f"{traced / plain:.2f}x", "<= 1.5x", traced / plain <= 1.5)
    figure("spans dropped", f"{due - received:,} of {due:,}", "0", received == due)
    require(received == due, f"{received:,} spans arrived, and {due:,} were due")


if __name__ == "__main__":
    main()
