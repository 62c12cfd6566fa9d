"""The metrics that reach an OTLP collector."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Collector(ThreadingHTTPServer):
    """Takes metrics as OTLP/JSON. Each process posts to a path of its own."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Export)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        # The counters are cumulative, so a process's last export has its totals.
        self.last_export = {}
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def env(self, process):
        return {
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"{self.url}/{process}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
        }

    def total(self, name):
        return sum(
            float(point.get("asDouble", point.get("asInt")))
            for export in self.last_export.values()
            for resource in export["resourceMetrics"]
            for scope in resource["scopeMetrics"]
            for metric in scope["metrics"]
            if metric["name"] == name
            for point in metric["sum"]["dataPoints"]
        )


class Export(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.last_export[self.path] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", 0)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


def test_cost_and_tokens_are_exported_once(rig, collector):
    rig.start_nats()
    rig.tasks(20)
    rig.env.update(collector.env("coordinator"))
    processes = [rig.coordinator()]
    for name in "ab":
        rig.env.update(collector.env(name))
        processes += rig.busy_workers(name)
    rig.tool.held.clear()
    for process in processes:
        process.ends()
    rig.assert_all_done_once()

    assert collector.total("regie.cost") == pytest.approx(rig.model.bill())
    for kind in ["input_tokens", "output_tokens"]:
        assert collector.total(f"gen_ai.client.inference.usage.{kind}") == rig.model.stats()[kind]


def test_a_collector_with_a_private_certificate_and_a_client_certificate(rig):
    certificate, key = rig.folder / "certificate.pem", rig.folder / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-out", certificate, "-keyout", key]
    command += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED

    rig.tasks(2)
    with Collector(tls) as collector:
        rig.env.update(collector.env("run"))
        for name, path in [("CERTIFICATE", certificate), ("CLIENT_CERTIFICATE", certificate), ("CLIENT_KEY", key)]:
            rig.env[f"OTEL_EXPORTER_OTLP_{name}"] = str(path)
        rig.regie("run", "job.toml", "tasks.jsonl", "-o", "out.jsonl")
        assert collector.total("regie.cost") == pytest.approx(rig.model.bill())
