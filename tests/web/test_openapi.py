"""Requests generated from the served OpenAPI document, valid and not."""

import subprocess
import sys

import httpx

# No approvals and no slow tools, so that every request that waits for its task ends.
JOB = """
[sim]
latency = "1ms"

[agents.greeter]
model = "sim/demo"
prompt = "Hello."
"""

# A random name is never an agent's, so most are replaced, or no request would get past that check.
HOOKS = """
import schemathesis

@schemathesis.hook
def map_body(context, body):
    if isinstance(body, dict):
        return {
            key: "greeter" if key in ("agent", "model") and isinstance(value, str) and len(value) % 4 != 3 else value
            for key, value in body.items()
        }
    return body
"""

# The document gives an event stream as a string, and schemathesis holds each parsed event to that.
CONFIG = """
[checks]
enabled = false
not_a_server_error.enabled = true
content_type_conformance.enabled = true
response_schema_conformance.enabled = true

[[operations]]
include-path-regex = "/events$|/chat/completions$|/responses$"
checks.response_schema_conformance.enabled = false
"""


def test_schemathesis_finds_no_server_error(regie):
    (regie.folder / "job.toml").write_text(JOB)
    (regie.folder / "hooks.py").write_text(HOOKS)
    (regie.folder / "schemathesis.toml").write_text(CONFIG)
    url = regie.serve()
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json"]
    command += ["--max-examples", "30", "--seed", "1", "--generation-database", "none", "--request-timeout", "30"]
    # A generated pause would keep the requests that wait for their task from ending.
    command += ["--exclude-path", "/v1/controls"]
    env = {**regie.env, "SCHEMATHESIS_HOOKS": "hooks", "PYTHONPATH": str(regie.folder)}
    run = subprocess.run(command, cwd=regie.folder, env=env, capture_output=True, text=True, timeout=600)
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert httpx.get(f"{url}/v1/tasks").json()["tasks"], "no generated request became a task"
