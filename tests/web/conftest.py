"""Headless Chromium, the real operator, and servers around a state that a test fills."""

import os
import shutil

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from playwright.async_api import async_playwright, expect

from tests.controller.yard import Yard
from tests.support.operator import operator, operator_process

__all__ = ["operator", "operator_process"]
expect.set_options(timeout=30_000)


def _program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH")
    return found


@pytest.fixture
def promtool():
    return _program("promtool")


@pytest.fixture
def yard(cluster, operator):
    return Yard(cluster)


@pytest.fixture
async def serve():
    """Starts a server with these routes on loopback, and returns a client for it."""
    clients = []

    async def start(routes, *middlewares):
        app = web.Application(middlewares=middlewares)
        app.add_routes(routes)
        clients.append(TestClient(TestServer(app)))
        await clients[-1].start_server()
        return clients[-1]

    yield start
    for client in clients:
        await client.close()


@pytest.fixture(params=[1280, 390], ids=["desktop", "phone"])
async def any_page(request, page):
    await page.set_viewport_size({"width": request.param, "height": 900})
    return page


@pytest.fixture
async def page():
    """The test fails if a script throws, the policy is violated, or another origin is asked."""
    quiet = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
    path = _program("chromium", "chromium-browser", "google-chrome")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=quiet)
        tab = await browser.new_page(
            viewport={"width": 1280, "height": 900}, locale="en-US", timezone_id="UTC"
        )
        faults, origins = [], set()
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        tab.on("request", lambda request: origins.add(request.url.split("/")[2]))
        yield tab
        await browser.close()
    assert not faults and len(origins) == 1
