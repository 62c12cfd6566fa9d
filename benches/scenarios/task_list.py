"""Sorts and searches the rows of a large store through `regie view`, as the page does."""

import json
import statistics
import time
from typing import Any
from urllib.parse import urlencode

from harness import HOST, Bench, figure, get, options, require

TARGET_SECONDS = 1
PAGE_SIZE = 25
REPEATS = 3


def read_page(port: int, name: str, matches: int, **query: object) -> list[dict[str, Any]]:
    """Shows how long a page of the list takes, and returns its rows."""
    path = f"/v1/tasks?{urlencode({**query, 'count': 'true', 'limit': PAGE_SIZE})}"
    times = []
    for _ in range(REPEATS):
        began = time.monotonic()
        page = json.loads(get(port, path))
        times.append(time.monotonic() - began)
    slowest = max(times)
    shown = f"{statistics.median(times):.2f} s, {slowest:.2f} at most"
    figure(name, shown, f"< {TARGET_SECONDS} s", slowest < TARGET_SECONDS)
    require(page["matches"] == matches, f"{name}: {page['matches']} matches, not {matches}")
    tasks: list[dict[str, Any]] = page["tasks"]
    return tasks


def sort_rows(bench: Bench, port: int) -> None:
    rows = bench.tasks
    read_page(port, "oldest first", rows)
    read_page(port, "newest first", rows, sort="newest")
    for order, field in [("cost", "cost_usd"), ("time", "duration_ms")]:
        expected = sorted((result[field] for result in bench.results()), reverse=True)
        for place, offset in [("first", 0), ("middle", rows // 2)]:
            tasks = read_page(port, f"by {order}, the {place} page", rows, sort=order, offset=offset)
            found = [task[field] for task in tasks]
            require(found == expected[offset : offset + PAGE_SIZE], f"the {place} page by {order} is {found}")
    scores = [task["scores"]["number"] for task in read_page(port, "by score", rows, sort="score:number")]
    require(scores == list(range(min(rows, PAGE_SIZE))), f"the lowest scores are {scores}")


def search_rows(bench: Bench, port: int) -> None:
    rows = bench.tasks
    read_page(port, "a word that no row has", 0, q="über")
    read_page(port, "a word that only the JSON has", 0, q="input_tokens")
    read_page(port, "a word that every row has, by cost", rows, q="TICKET", sort="cost")
    read_page(port, "failed calls", 0, failed_calls="true")
    wanted = str(rows // 3)
    matches = sum(wanted in result["id"] or wanted in result["output"] for result in bench.results())
    first = read_page(port, "an id", matches, q=wanted)[0]["id"]
    require(first == wanted, f"the search for {wanted} begins with {first}")


def main() -> None:
    args = options(__doc__, tasks=200_000).parse_args()
    with Bench(args.bin, args.tasks, "--latency 0ms --turns 1") as bench:
        bench.write_job(concurrency=256)
        with bench.job.open("a") as job:
            job.write('[scores.number]\nvalue = "last_number(input.prompt)"\n')
        bench.run().wait(0)
        port = bench.start("view", f"{bench.output}.db", "--listen", f"{HOST}:0").port()
        print(f"{args.tasks:,} rows")
        sort_rows(bench, port)
        search_rows(bench, port)


if __name__ == "__main__":
    main()
