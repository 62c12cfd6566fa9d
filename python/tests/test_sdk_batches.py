"""The official clients at the simulator's batch routes, and Regie's batches against their types."""

import json
import os
import subprocess
import threading
import urllib.request
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import anthropic
import openai
import pytest
from anthropic.types.messages.batch_create_params import BatchCreateParams as MessageBatchParams
from openai.types.batch_create_params import BatchCreateParams
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter
from support import until

KEY = "made-up-key"
PROMPT = "Grüße aus Köln"
# With these, a client refuses an answer that breaks its types.
STRICT = {"api_key": KEY, "max_retries": 0, "_strict_response_validation": True}


@pytest.fixture
def simulator(request):
    """The address of a `regie sim` with the given latency."""
    command = [os.environ["REGIE_BIN"], "sim", "--listen", "127.0.0.1:0", "--latency", request.param, "--turns", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip().removesuffix("/v1")
        finally:
            process.kill()


@pytest.fixture
def gpt(simulator):
    with openai.OpenAI(base_url=f"{simulator}/v1", **STRICT) as client:
        yield client


@pytest.fixture
def claude(simulator):
    with anthropic.Anthropic(base_url=simulator, **STRICT) as client:
        yield client.messages.batches


def send_batch(client, ids):
    body = {"model": "demo", "messages": [{"role": "user", "content": PROMPT}]}
    lines = [json.dumps({"custom_id": id, "method": "POST", "url": "/v1/chat/completions", "body": body}) for id in ids]
    file = client.files.create(file=("requests.jsonl", "\n".join(lines).encode()), purpose="batch")
    return client.batches.create(
        input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h", metadata={"first": ids[0]}
    )


@pytest.mark.parametrize("simulator", ["100ms"], indirect=True)
def test_the_openai_client_collects_a_simulated_batch(gpt):
    sent = send_batch(gpt, ["a", "b"])
    until(lambda: gpt.batches.retrieve(sent.id).status == "completed")
    ended = gpt.batches.retrieve(sent.id)
    assert (ended.request_counts.completed, ended.request_counts.failed) == (2, 0)
    lines = [json.loads(line) for line in gpt.files.content(ended.output_file_id).iter_lines()]
    assert [line["custom_id"] for line in lines] == ["a", "b"]
    reply = openai.types.chat.ChatCompletion.model_validate(lines[0]["response"]["body"])
    assert "[simulated]" in reply.choices[0].message.content
    assert gpt.files.delete(ended.output_file_id).deleted
    with pytest.raises(openai.NotFoundError):
        gpt.files.content(ended.output_file_id)


@pytest.mark.parametrize("simulator", ["1h"], indirect=True)
def test_the_openai_client_lists_and_cancels_simulated_batches(gpt):
    oldest, *_ = [send_batch(gpt, [id]) for id in "abc"]
    assert gpt.batches.cancel(oldest.id).status == "cancelled"
    listed = [(batch.metadata["first"], batch.status) for batch in gpt.batches.list(limit=2)]
    assert listed == [("c", "in_progress"), ("b", "in_progress"), ("a", "cancelled")]


def message(id, **params):
    usual = {"model": "demo", "max_tokens": 100, "messages": [{"role": "user", "content": PROMPT}]}
    return {"custom_id": id, "params": usual | params}


@pytest.mark.parametrize("simulator", ["100ms"], indirect=True)
def test_the_anthropic_client_collects_a_simulated_batch(claude):
    tool = {"name": "now", "input_schema": {"type": "object"}}
    sent = claude.create(requests=[message("a"), message("b", tools=[tool]), message("c", messages=None)])
    until(lambda: claude.retrieve(sent.id).processing_status == "ended")
    counts = claude.retrieve(sent.id).request_counts
    assert (counts.succeeded, counts.errored) == (2, 1)
    answer, call, refusal = (line.result for line in claude.results(sent.id))
    assert "[simulated]" in answer.message.content[0].text
    assert (call.message.stop_reason, call.message.content[0].name) == ("tool_use", "now")
    assert refusal.error.error.type == "invalid_request_error"
    with pytest.raises(anthropic.NotFoundError):
        claude.retrieve("msgbatch_none")


@pytest.mark.parametrize("simulator", ["1h"], indirect=True)
def test_the_anthropic_client_lists_and_cancels_simulated_batches(claude):
    ids = [claude.create(requests=[message(id)]).id for id in "abc"]
    claude.cancel(ids[0])
    listed = [(batch.id, batch.processing_status) for batch in claude.list(limit=2)]
    assert listed == [(ids[2], "in_progress"), (ids[1], "in_progress"), (ids[0], "ended")]


@pytest.fixture
def recorder(simulator):
    """Passes requests on to the simulator, and keeps the body of each POST by its path."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            if self.command == "POST":
                server.posted.setdefault(self.path, []).append(body.decode())
            headers = {"content-type": self.headers.get("content-type", "")}
            request = urllib.request.Request(simulator + self.path, body or None, headers, method=self.command)
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                answer = response.read()
            self.send_response(200)
            self.send_header("content-length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST = do_DELETE = forward

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posted, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def run_in_batches(api, url):
    Path("job.toml").write_text(f"""
        [agents.clerk]
        model = "rig/demo"
        system = "{"Be brief. " * 400}"
        tools = ["now"]
        [tools.now]
        description = "Tells the time."
        command = ["date"]
        input_schema = {{ type = "object" }}
        [providers.rig]
        api = "{api}"
        base_url = "{url}"
        batch_poll = "20ms"
        batch_gather = "20ms"
        [models."rig/demo"]
        price = {{ input = 1.0, output = 5.0, cache_read = 0.1 }}
        tiers = {{ batch = 0.5 }}
    """)
    Path("tasks.txt").write_text(PROMPT)
    command = [os.environ["REGIE_BIN"], "run", "job.toml", "tasks.txt", "-o", "out.jsonl", "--tier", "batch"]
    subprocess.run(command, capture_output=True, timeout=60)
    return json.loads(Path("out.jsonl").read_text() or "null")


def assert_fits(params_type, body):
    """A field that the type lacks is dropped, and so makes the two differ."""

    def whole(value):
        # An `Iterable` is validated only as it is read.
        if isinstance(value, list | Iterator):
            return [whole(item) for item in value]
        return {key: whole(item) for key, item in value.items()} if isinstance(value, dict) else value

    adapter = TypeAdapter(params_type)
    assert whole(adapter.validate_python(body)) == body


@pytest.mark.parametrize("simulator", ["0ms"], indirect=True)
def test_message_batches_fit_anthropics_types(folder, recorder):
    assert run_in_batches("anthropic", recorder.url)["turns"] == 2
    first, second = map(json.loads, recorder.posted["/v1/messages/batches"])
    assert_fits(MessageBatchParams, first)
    assert_fits(MessageBatchParams, second)
    assert first["requests"][0]["params"]["system"][0]["cache_control"]["ttl"] == "1h"


# The simulator refuses a request in the Responses dialect, so only its first turn is seen.
@pytest.mark.parametrize("simulator", ["0ms"], indirect=True)
@pytest.mark.parametrize(
    ("api", "params_type", "turns"),
    [("openai-chat", CompletionCreateParamsNonStreaming, 2), ("openai-responses", ResponseCreateParamsNonStreaming, 1)],
)
def test_files_and_batches_fit_openais_types(folder, recorder, api, params_type, turns):
    run_in_batches(api, f"{recorder.url}/v1")
    lines = [json.loads(line) for form in recorder.posted["/v1/files"] for line in form.splitlines() if line[:1] == "{"]
    assert len(lines) >= turns
    for line, batch in zip(lines, map(json.loads, recorder.posted["/v1/batches"]), strict=True):
        assert_fits(BatchCreateParams, batch)
        assert_fits(params_type, line["body"])
        assert (line["method"], line["url"]) == ("POST", batch["endpoint"])
