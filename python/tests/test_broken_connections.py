"""A service that has read a request and then hangs up, as real HTTP clients report it."""

import socket
import threading
import urllib.request

import httpx
import openai
import pytest
import requests
import urllib3

from regie._worker.function import Function

CLIENTS = {
    "urllib": lambda url: urllib.request.urlopen(url, timeout=10).read(),
    "urllib3": lambda url: urllib3.request("GET", url, retries=False, timeout=10),
    "requests": lambda url: requests.get(url, timeout=10),
    "httpx": lambda url: httpx.get(url),
    "openai": lambda url: openai.OpenAI(base_url=url, api_key="made-up", max_retries=0).models.list(),
}
ANSWERS = {
    "nothing": b"",
    "no status": b"HTT\r\n\r\n",
    "part of a body": b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\n{",
    "part of a chunk": b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n64\r\n{",
}


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def reply_of(tool):
    return Function(tool).answer({"id": 1, "arguments": {}})


def hang_up(server, answer):
    connection, _ = server.accept()
    with connection, connection.makefile("rb") as request:
        while request.readline().strip():
            pass
        connection.sendall(answer)


@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize("client", CLIENTS)
def test_a_broken_answer_is_an_unknown_outcome_and_a_sign_of_an_outage(client, answer):
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=hang_up, args=(server, ANSWERS[answer]), daemon=True).start()
        reply = reply_of(lambda: CLIENTS[client](f"http://127.0.0.1:{server.getsockname()[1]}"))
    assert (reply["transient"], reply["unknown"]) == (True, True), reply["error"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_refused_connection_has_sent_nothing(client):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        reply = reply_of(lambda: CLIENTS[client](f"http://127.0.0.1:{deaf.getsockname()[1]}"))
    assert (reply["unsent"], reply["unknown"]) == ("refused", False), reply["error"]


def test_a_refusal_after_a_broken_answer_is_still_unknown():
    def retry():
        try:
            raise httpx.RemoteProtocolError("hung up")
        except httpx.HTTPError as error:
            raise ConnectionRefusedError from error

    assert reply_of(retry)["unknown"]
