"""What a cluster exports over OTLP."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Collector(ThreadingHTTPServer):
    """Takes metrics as OTLP/JSON. Each process posts to a path of its own."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Export)
        # The counters are cumulative, so a process's last export has its totals.
        self.last_export = {}
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def env(self, process):
        return {
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"http://127.0.0.1:{self.server_port}/{process}",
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
        collector.shutdown()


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
