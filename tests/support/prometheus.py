"""A real Prometheus on loopback, which scrapes an exporter that is shaped like NVIDIA's dcgm-exporter."""

import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpuyard.sandbox.processes import ProcessGroup, free_ports

UTIL, ENGINE = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"


@contextmanager
def serving(answer):
    """Answers every request with the status and the text that `answer()` gives. Yields its port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, text = answer()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(text.encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_port
        server.shutdown()


class Prometheus:
    def __init__(self, home):
        self._home, self._processes = home, ProcessGroup(home / "logs")
        self.url = f"http://127.0.0.1:{free_ports(1)[0]}"
        self.gpus = {}
        """What the exporter shows: by pod and UUID, the metrics with their values."""

    def page(self):
        lines = []
        for (pod, uuid), metrics in list(self.gpus.items()):
            labels = f'gpu="0",UUID="{uuid}",device="nvidia0",modelName="Tesla K80",Hostname="k80-1"'
            labels += f',container="main",namespace="default",pod="{pod}"' if pod else ""
            lines += [f"{name}{{{labels}}} {value}\n" for name, value in metrics.items()]
        return 200, "".join(lines)

    def configure(self, port):
        """As with the exporter's chart, the target's own `pod` and `namespace` push the workload's aside."""
        target = {
            "targets": [f"127.0.0.1:{port}"],
            "labels": {"namespace": "gpu-operator", "pod": "dcgm-x7k2p"},
        }
        job = {"job_name": "dcgm", "scrape_interval": "1s", "static_configs": [target]}
        (self._home / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))

    def start(self):
        flags = [
            f"--config.file={self._home / 'prometheus.yml'}",
            f"--storage.tsdb.path={self._home / 'data'}",
        ]
        self._processes.start("prometheus", ["prometheus", *flags, f"--web.listen-address={self.url[7:]}"])

    def stop(self):
        self._processes.stop("prometheus")


@pytest.fixture
def prometheus(tmp_path):
    if not shutil.which("prometheus"):
        pytest.skip("prometheus is not on PATH")
    server = Prometheus(tmp_path)
    with serving(server.page) as port:
        server.configure(port)
        server.start()
        yield server
        server.stop()
