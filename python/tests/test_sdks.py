"""Regie beside the official SDKs: the same requests to each cloud."""

import json
import os
import re
import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import anthropic
import openai
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

KEY = "made-up-key"
AWS_ID, AWS_SECRET, REGION = "AKIDMADEUP", "made-up-secret", "eu-west-1"
PROMPT = "Grüße aus Köln"
USAGE = {"input_tokens": 5, "output_tokens": 1}
MESSAGE = {"type": "message", "content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn", "usage": USAGE}
OUTPUT = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}
RESPONSE = {"object": "response", "status": "completed", "output": [OUTPUT], "usage": USAGE}
# These describe the client, the connection or the moment.
INCIDENTAL = re.compile("x-stainless-.*|user-agent|accept|accept-encoding|connection|content-length|x-amz-date")


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes

    def essentials(self):
        headers = {name: value for name, value in self.headers.items() if not INCIDENTAL.fullmatch(name)}
        return {"path": self.path, "headers": headers, "body": json.loads(self.body)}


@pytest.fixture(autouse=True)
def no_account(folder, monkeypatch):
    """Neither side finds a real credential, and neither asks a metadata service for one."""
    for name in list(os.environ):
        if re.match("AWS_|AZURE_|ANTHROPIC_|OPENAI_|GOOGLE_|CLOUD|OTEL_|(HTTPS?|ALL)_PROXY", name.upper()):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def cloud():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.requests.append(Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
            reply = json.dumps(RESPONSE if self.path.endswith("/responses") else MESSAGE).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def ask_regie(model, stream, variables, provider=""):
    Path("job.toml").write_text(f"""
        [agents.clerk]
        model = "{model}"
        max_output_tokens = 100
        [providers.{model.split("/")[0]}]
        stream = {json.dumps(stream)}
        prompt_cache = false
        {provider}
    """)
    command = [os.environ["REGIE_BIN"], "run", "job.toml", "-p", PROMPT]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout.strip()) == (0, "Hi"), done.stderr


def ask_claude(client, model, stream):
    messages = [{"role": "user", "content": [{"type": "text", "text": PROMPT}]}]
    with client:
        client.messages.create(model=model, max_tokens=100, messages=messages, **({"stream": True} if stream else {}))


def assert_alike(ours, theirs):
    assert ours.essentials() == theirs.essentials()


def take_signature(request):
    """Checks it as AWS would, removes it, and returns its scope."""
    pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/\d{8}/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    key_id, scope, names, signature = re.fullmatch(pattern, request.headers.pop("authorization")).groups()
    signed = {name: request.headers[name] for name in names.split(";")}
    assert {"host", *(name for name in request.headers if name.startswith("x-amz-"))} <= set(signed)
    again = AWSRequest("POST", f"http://{signed['host']}{request.path}", signed, request.body)
    again.context["timestamp"] = signed["x-amz-date"]
    signer = SigV4Auth(Credentials(AWS_ID, AWS_SECRET), "bedrock-mantle", REGION)
    assert signature == signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)
    return key_id, scope


@pytest.mark.parametrize("variable", ["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"])
def test_azure(cloud, variable):
    ask_regie("azure/my-deployment", True, {"AZURE_OPENAI_ENDPOINT": f"{cloud.url}/", variable: KEY})
    with openai.OpenAI(base_url=f"{cloud.url}/openai/v1/", api_key=KEY) as client:
        messages = [{"role": "user", "content": PROMPT}]
        client.responses.create(model="my-deployment", input=messages, max_output_tokens=100, store=False, stream=True)
    assert_alike(*cloud.requests)


def test_bedrock_with_a_key(cloud):
    model, url = "anthropic.claude-sonnet-5-5", f"{cloud.url}/anthropic"
    ask_regie(f"bedrock/{model}", True, {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL": url, "AWS_BEARER_TOKEN_BEDROCK": KEY})
    ask_claude(anthropic.AnthropicBedrockMantle(base_url=url, api_key=KEY, aws_region=REGION), model, True)
    assert_alike(*cloud.requests)


@pytest.mark.parametrize("token", [None, "made/up+token="])
def test_bedrock_with_a_signature(cloud, token):
    model, url = "anthropic.claude-sonnet-5-5", f"{cloud.url}/anthropic"
    variables = {"AWS_ACCESS_KEY_ID": AWS_ID, "AWS_SECRET_ACCESS_KEY": AWS_SECRET, "AWS_REGION": REGION}
    variables |= {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL": url} | ({"AWS_SESSION_TOKEN": token} if token else {})
    ask_regie(f"bedrock/{model}", True, variables)
    keys = {"aws_access_key": AWS_ID, "aws_secret_key": AWS_SECRET, "aws_session_token": token}
    ask_claude(anthropic.AnthropicBedrockMantle(base_url=url, aws_region=REGION, **keys), model, True)
    ours, theirs = cloud.requests
    assert take_signature(ours) == take_signature(theirs)
    assert_alike(ours, theirs)


@pytest.mark.parametrize(("model", "stream"), [("claude-sonnet-5-5", True), ("claude-haiku-4-5@20251001", False)])
def test_vertex(cloud, model, stream):
    url = f"{cloud.url}/v1"
    variables = {"ANTHROPIC_VERTEX_BASE_URL": url, "CLOUD_ML_REGION": "global", "ANTHROPIC_VERTEX_PROJECT_ID": "shop"}
    ask_regie(f"vertex/{model}", stream, variables, f'api_key_command = ["echo", "{KEY}"]')
    ask_claude(
        anthropic.AnthropicVertex(base_url=url, region="global", project_id="shop", access_token=KEY), model, stream
    )
    assert_alike(*cloud.requests)
