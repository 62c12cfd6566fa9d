"""Lists the commands, flags and routes of a built `regie`."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

HOST = "127.0.0.1"
PATIENCE_S = 60
# The document does not describe these. The page's scripts are private to it, and may be renamed.
UNDESCRIBED_ROUTES = ["/", "/openapi.json"]
OPTION = re.compile(r"^ {2,6}(?:(-\w), )?(--[\w-]+)( <)?", re.MULTILINE)


def commands(binary: Path, words: tuple[str, ...] = ()) -> Iterator[str]:
    text = subprocess.check_output([binary, *words, "--help"], text=True, timeout=PATIENCE_S)
    command = " ".join(("regie", *words))
    yield command
    for short, long, takes_value in OPTION.findall(section(text, "Options")):
        value = " VALUE" if takes_value else ""
        yield f"{command} {long}{value}"
        if short:
            yield f"{command} {short}{value}"
    for name in re.findall(r"^  (\w\S*)", section(text, "Commands"), re.MULTILINE):
        if name != "help":
            yield from commands(binary, (*words, name))


def section(text: str, heading: str) -> str:
    """The indented lines beneath a heading of the help."""
    found = re.search(rf"^{heading}:\n((?: .*\n|\n)*)", text, re.MULTILINE)
    return found[1] if found else ""


def routes(binary: Path) -> Iterator[str]:
    with server(binary) as port:
        for path in UNDESCRIBED_ROUTES:
            if get(port, path) is not None:
                yield f"GET {path}"
        document = json.loads(get(port, "/openapi.json") or "{}")
    for path, operations in document.get("paths", {}).items():
        for method, operation in operations.items():
            # A client never sends the name of a path's parameter.
            route = f"{method.upper()} {re.sub(r'{[^}]*}', '{}', path)}"
            yield route
            for parameter in operation.get("parameters", []):
                if parameter["in"] == "query":
                    yield f"{route}?{parameter['name']}"


@contextmanager
def server(binary: Path) -> Iterator[int]:
    """Yields the port of a `regie serve` on the simulated model."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as reader:
        job = Path(folder, "job.toml")
        job.write_text('[agents.clerk]\nmodel = "sim/demo"\n')
        command = [str(binary), "serve", str(job), "--listen", f"{HOST}:0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env={}, text=True) as process:
            try:
                assert process.stdout
                port = urlsplit(reader.submit(process.stdout.readline).result(PATIENCE_S).strip()).port
                if port is None:
                    raise RuntimeError("`regie serve` did not start")
                yield port
            finally:
                process.kill()


def get(port: int, path: str) -> bytes | None:
    with closing(HTTPConnection(HOST, port, timeout=PATIENCE_S)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.read() if response.status == 200 else None
