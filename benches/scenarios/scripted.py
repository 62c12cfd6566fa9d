"""A workspace whose model is a scripted provider, and whose job keeps the defaults."""

import json
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from cases import Figure
from harness import HOST, TIMEOUT, Process, Workspace, require, until
from strict_mock import INPUT_PRICE, OUTPUT_PRICE, Script, serving

PRICE = f"price = {{ input = {INPUT_PRICE}, output = {OUTPUT_PRICE} }}"
# The exit statuses of a run: all completed, some failed, and stopped with work left.
ENDED = (0, 1, 3)


class ScriptedBench(Workspace):
    def __init__(self, binary: Path, tasks: int, script: Script) -> None:
        super().__init__(binary, tasks)
        self.script = script

    def set_up(self) -> None:
        super().set_up()
        self.provider = self.enter_context(serving(self.script))
        self.store = f"{self.output}.db"
        self.write_job()

    def write_job(
        self,
        *,
        model: str | list[str] = "bench/demo",
        agent: str = "",
        provider: str = "",
        tool: str = "",
        method: str = "GET",
        tables: str = "",
    ) -> None:
        """`agent`, `provider` and `tool` are more keys for those tables."""
        self.job.write_text(f"""
[job]
agent = "clerk"

[agents.clerk]
model = {json.dumps(model)}
tools = ["work"]
{agent}

[providers.bench]
{self.provider.table()}
{provider}

[models."bench/demo"]
{PRICE}

[tools.work]
description = "Does one step of the work."
http = {{ method = "{method}", url = "{self.provider.url}/tool" }}
{tool}

{tables}
""")

    def until_served(self, count: float, run: Process) -> None:
        until(lambda: run.ended() or self.provider.served >= count, f"{count:.0f} replies")
        require(not run.ended(), f"the run ended too early:\n{run.log.read_text()[-2000:]}")

    def query(self, command: str) -> Any:
        """What a command that reads the store prints as JSON."""
        process = self.start(command, self.store, "--json")
        assert process.child.stdout
        text = process.child.stdout.read()
        process.wait(0)
        return json.loads(text)

    def rows_with(self, status: str) -> list[int]:
        if not self.output.exists():
            return []
        return [int(result["id"]) for result in self.results() if result["status"] == status]

    def completed(self, name: str = "rows completed") -> Figure:
        count = len(self.rows_with("completed"))
        return Figure(name, f"{count:,} of {self.tasks:,}", "all", count == self.tasks)

    def require_within(self, cap: float) -> None:
        require(self.provider.bill <= cap, f"the bill of ${self.provider.bill:.4f} is over the cap of ${cap:.4f}")


def call(port: int, method: str, path: str, body: object = None) -> Any:
    """One request to `regie serve`."""
    with closing(HTTPConnection(HOST, port, timeout=TIMEOUT)) as connection:
        data = None if body is None else json.dumps(body)
        connection.request(method, path, data, {"Content-Type": "application/json"})
        response = connection.getresponse()
        text = response.read()
    require(response.status < 300, f"{method} {path} was answered {response.status}: {text.decode()}")
    return json.loads(text)
