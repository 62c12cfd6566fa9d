"""Runs the binary on the simulated model, and a browser against it."""

import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from parrot import serve_parrot

HERE = Path(__file__).parent
BINARY = Path(os.environ.get("REGIE_BIN", HERE.parent.parent / "target/debug/regie")).resolve()
# A folder whose files the browser gets in place of those in the binary.
PAGE = os.environ.get("REGIE_PAGE")
# Only a failing test waits this long.
PATIENCE_S = 30


class Regie:
    """The binary, in a folder of its own that holds job.toml."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        self.servers = []
        shutil.copy(HERE / "job.toml", folder)

    def run(self, *args, exit_code=0):
        done = subprocess.run(
            [BINARY, *args], cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=PATIENCE_S
        )
        assert done.returncode == exit_code, done.stderr
        return done.stdout

    def batch(self, agent, ids, exit_code=0):
        """Adds tasks to the job in out.jsonl.db, and runs those that have not ended."""
        with (self.folder / "tasks.jsonl").open("a") as tasks:
            tasks.writelines(json.dumps({"id": id, "prompt": f"Look into {id}."}) + "\n" for id in ids)
        args = ["job.toml", "tasks.jsonl", "-o", "out.jsonl", "--agent", agent, "--accept-changes"]
        self.run("run", *args, exit_code=exit_code)

    def add_to_job(self, text):
        with (self.folder / "job.toml").open("a") as job:
            job.write(text)

    def add_user(self, name, rights=""):
        """Returns their token."""
        self.add_to_job(f'[users.{name}]\ntoken_env = "TOKEN_{name}"\n{rights}\n')
        self.env[f"TOKEN_{name}"] = f"token-of-{name}-0123456789abcdef"
        return self.env[f"TOKEN_{name}"]

    def job(self, prompts, *options, output="out.jsonl"):
        """The arguments that run `parrot` on these prompts, by id."""
        rows = (json.dumps({"id": id, "prompt": prompt}) + "\n" for id, prompt in prompts.items())
        (self.folder / "tasks.jsonl").write_text("".join(rows))
        return ["run", "job.toml", "tasks.jsonl", "-o", output, "--agent", "parrot", *options]

    def start(self, *args):
        process = subprocess.Popen([BINARY, *args], cwd=self.folder, env=self.env, stdout=subprocess.PIPE, text=True)
        self.servers.append(process)
        return process

    def serve(self, *options):
        return self._listen("serve", "job.toml", "--store", "server.db", *options)

    def view(self, *others):
        return self._listen("view", "out.jsonl.db", *others)

    def _listen(self, *args):
        server = self.start(*args, "--listen", "127.0.0.1:0")
        reader = ThreadPoolExecutor(1)
        try:
            url = reader.submit(server.stdout.readline).result(PATIENCE_S).strip()
        finally:
            reader.shutdown(wait=False)
        assert url.startswith("http://"), f"`regie {args[0]}` did not start"
        return url.rstrip("/")

    def close(self):
        for server in self.servers:
            server.terminate()
            try:
                server.wait(PATIENCE_S)
            finally:
                server.kill()
                server.stdout.close()


@pytest.fixture
def regie(tmp_path):
    assert BINARY.is_file(), f"{BINARY} is missing: run `cargo build`, or set REGIE_BIN"
    regie = Regie(tmp_path)
    yield regie
    regie.close()


@pytest.fixture
def provider(regie):
    """Adds the agent `parrot` to the job."""
    with serve_parrot() as provider:
        regie.add_to_job(provider.job_text())
        yield provider


def serve_from_disk(route):
    name = urlsplit(route.request.url).path.strip("/") or "index.html"
    route.fulfill(path=Path(PAGE) / name, headers={"Content-Security-Policy": "default-src 'self'"})


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert chromium, "chromium is not on PATH: install it, or set CHROMIUM"
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A new tab. An uncaught error or a breach of the page's security policy fails the test."""
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    if PAGE:
        page.route(re.compile(r"^http://[^/]+/(\w+\.(js|css))?(#.*)?$"), serve_from_disk)
    problems = []
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    yield page
    page.unroute_all(behavior="ignoreErrors")
    page.close()
    assert not problems
