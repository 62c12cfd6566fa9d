"""A model on loopback that says its prompt back, and fails or stalls when the prompt tells it to."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STALL_S = 60


class Provider(ThreadingHTTPServer):
    """`status 400 WORDS` is answered with that error. A reply stalls at a `|` until `go_on` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.stalled = threading.Event()
        self.go_on = threading.Event()
        # The texts of each request's messages, without the system's.
        self.histories = []
        # A reply in place of the echo, by prompt.
        self.replies = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.go_on.set()
        self.shutdown()
        self.server_close()

    def job_text(self):
        return f"""
[providers.near]
base_url = "http://127.0.0.1:{self.server_port}/v1"

[models."near/parrot"]
price = {{ input = 1, output = 5 }}

[agents.parrot]
model = "near/parrot"
max_output_tokens = 1000
"""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        history = [message["content"] for message in request["messages"] if message["role"] != "system"]
        self.server.histories.append(history)
        prompt = history[-1]
        # A killed run does not read its reply.
        with suppress(ConnectionError):
            if refusal := re.fullmatch(r"status (\d+) (.*)", prompt):
                self.begin(int(refusal[1]), "application/json")
                self.wfile.write(json.dumps({"error": {"message": refusal[2]}}).encode())
            else:
                self.reply(self.server.replies.get(prompt, prompt), request.get("stream"))

    def begin(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def event(self, data):
        self.wfile.write(f"data: {json.dumps(data)}\n\n".encode())

    def reply(self, text, is_streamed):
        usage = {"prompt_tokens": 2, "completion_tokens": min(len(text), 1000)}
        self.begin(200, "text/event-stream" if is_streamed else "application/json")
        for index, piece in enumerate(text.split("|")):
            if index:
                self.server.stalled.set()
                self.server.go_on.wait(STALL_S)
            if is_streamed:
                self.event({"choices": [{"index": 0, "delta": {"content": piece}}]})
        if is_streamed:
            self.event({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage})
            self.wfile.write(b"data: [DONE]\n\n")
        else:
            message = {"role": "assistant", "content": text.replace("|", "")}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

    def log_message(self, *_):
        pass
