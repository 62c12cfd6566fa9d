"""One HTTP/2 connection would queue, unseen, whatever is beyond the server's limit on streams."""

import asyncio
import json
import socket
from collections import Counter

import trustme
from hypercorn.asyncio import serve
from hypercorn.config import Config

STREAMS, TASKS = 100, 250
REPLY = {"choices": [{"message": {"content": "done"}, "finish_reason": "stop"}]}


def test_more_requests_are_in_flight_than_a_tls_connection_has_streams(regie):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(regie.folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(regie.folder / "server.pem")
    regie.env["SSL_CERT_FILE"] = str(regie.folder / "ca.pem")
    listener = socket.create_server(("127.0.0.1", 0))
    (regie.folder / "tasks.txt").write_text("Say something.\n" * TASKS)
    (regie.folder / "job.toml").write_text(f"""
        providers.secure.base_url = "https://127.0.0.1:{listener.getsockname()[1]}/v1"
        agents.main.model = "secure/model"
    """)
    config = Config()
    config.bind = f"fd://{listener.detach()}"
    config.certfile = config.keyfile = str(regie.folder / "server.pem")
    config.h2_max_concurrent_streams = STREAMS
    requests, everyone = [], asyncio.Barrier(TASKS)

    async def model(scope, receive, send):
        if scope["type"] != "http":
            return
        requests.append(scope)
        while (await receive()).get("more_body"):
            pass
        await everyone.wait()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": json.dumps(REPLY).encode()})

    async def run():
        job = asyncio.create_task(asyncio.to_thread(regie.run, "run", "job.toml", "tasks.txt"))
        await serve(model, config, shutdown_trigger=lambda: asyncio.wait([job]))
        return await job

    assert [json.loads(line)["output"] for line in asyncio.run(run()).splitlines()] == ["done"] * TASKS
    assert {request["http_version"] for request in requests} == {"2"}
    assert len(requests) == TASKS
    # Until a reply shows that the server speaks HTTP/2, each request starts a handshake. Now and then one ends just
    # as the shared connection stands, and hyper then uses it for that request alone.
    shared = [count for count in Counter(request["client"] for request in requests).values() if count > 1]
    assert len(shared) == 3
    assert max(shared) <= STREAMS
    assert sum(shared) >= 0.9 * TASKS
