"""`python -m tests.web.preview small|large` serves the page on a generated cluster, and times its answers."""

import json
import sys
import tempfile
import time
import timeit

from aiohttp import web
from prometheus_client import generate_latest

from gpuyard.ledger.routes import routes
from gpuyard.ledger.store import Database
from gpuyard.web import jobs, pages
from gpuyard.web.cache import Document
from gpuyard.web.metrics import Health, Metrics
from gpuyard.web.site import Site, overview
from gpuyard.web.tables import queue
from tests.ledger.books import Ledger
from tests.web import scenes

if __name__ == "__main__":
    sight = (scenes.large if sys.argv[1:] == ["large"] else scenes.small)().sight()
    state = sight.state
    for path, build in {
        "/api/overview": lambda: json.dumps(overview(state)).encode(),
        "/api/queue": lambda: json.dumps(queue(state)).encode(),
        "/api/job": lambda: json.dumps(jobs.job(sight, "speech/sweep-4999")).encode(),
        "/api/team": lambda: json.dumps(pages.team(sight, "vision")).encode(),
        "/api/node": lambda: json.dumps(pages.node(sight, "node-1")).encode(),
        "/api/search": lambda: json.dumps(pages.search(sight, "sweep")).encode(),
        "/metrics": lambda: generate_latest(Metrics(lambda: state, lambda: Health(True))),
    }.items():
        timer = timeit.Timer(lambda build=build: Document(build(), ""), timer=time.thread_time)
        print(f"{path}: {1000 * sorted(timer.repeat(9, 1))[4]:.0f} ms of CPU", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        ledger = scenes.a_week_of(Ledger(f"sqlite:///{scratch}/ledger"), 8, vision=12, speech=8, robotics=6)
        app = web.Application()
        app.add_routes([*Site(lambda: sight).routes(), *routes(Database(ledger.location))])
        web.run_app(app, host="127.0.0.1", port=0)
