"""Job files with every released key still pass `regie check`."""

import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from binary import HOST, PATIENCE_S
from guard import BINARY, HERE


class McpOverHttp(BaseHTTPRequestHandler):
    def do_POST(self):
        message = self.rfile.read(int(self.headers["Content-Length"]))
        answer = subprocess.check_output(["sh", HERE / "job/mcp_server.sh"], input=message + b"\n")
        self.send_response(200 if answer else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


@pytest.fixture
def check():
    with ThreadingHTTPServer((HOST, 0), McpOverHttp) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "PATH": "/usr/bin:/bin",
            "MOCK_URL": f"http://{HOST}:{server.server_port}",
            "MOCK_KEY": "a-key-that-opens-nothing",
        }

        def check(job):
            return subprocess.run([BINARY, "check", job], env=env, capture_output=True, text=True, timeout=PATIENCE_S)

        yield check
        server.shutdown()


def test_every_released_key_is_accepted(check):
    done = check(HERE / "job/job.toml")
    assert done.returncode == 0, done.stderr


def test_max_processes_is_accepted_or_refused_to_root(check):
    done = check(HERE / "job/max_processes.toml")
    if os.getuid() == 0:
        assert "does not apply `max_processes` to root" in done.stderr
    else:
        assert done.returncode == 0, done.stderr


def test_a_key_that_has_gone_would_be_refused(check, tmp_path):
    job = tmp_path / "job.toml"
    job.write_text('[agents.clerk]\nmodel = "sim/demo"\nmax_children = 1\n')
    done = check(job)
    assert done.returncode == 2
    assert "max_children" in done.stderr
