"""`python -m tests.web.preview small|large` serves the page on a generated cluster, and times its answers."""

import json
import sys
import time
import timeit

from aiohttp import web
from prometheus_client import generate_latest

from gpuyard.web.cache import Document
from gpuyard.web.metrics import Health, Metrics
from gpuyard.web.site import Site, overview
from gpuyard.web.tables import queue
from tests.web import scenes

if __name__ == "__main__":
    state = (scenes.large if sys.argv[1:] == ["large"] else scenes.small)().state
    for path, build in {
        "/api/overview": lambda: json.dumps(overview(state)).encode(),
        "/api/queue": lambda: json.dumps(queue(state)).encode(),
        "/metrics": lambda: generate_latest(Metrics(lambda: state, lambda: Health(True))),
    }.items():
        timer = timeit.Timer(lambda build=build: Document(build(), ""), timer=time.thread_time)
        print(f"{path}: {1000 * sorted(timer.repeat(9, 1))[4]:.0f} ms of CPU", flush=True)
    app = web.Application()
    app.add_routes(Site(lambda: state).routes())
    web.run_app(app, host="127.0.0.1", port=0)
