"""What became of a job, and what is on a node: in a browser of each width, from the real operator."""

import json

import pytest
from playwright.async_api import expect

from gpuyard.sandbox.devices import Cards
from tests.controller.yard import manifest
from tests.ledger.books import gpuyard
from tests.scenarios.lab import BOB, SERVER, asking, hardware, lab_team, slices
from tests.scenarios.stage import Stage, flavor, nodes, task, team
from tests.support.cluster import script
from tests.support.prometheus import ENGINE, UTIL, prometheus
from tests.web.looking import fact, follow, shows

__all__ = ["prometheus"]


@pytest.fixture
def stage(cluster, operator):
    return Stage(cluster, operator)


async def at_each_width(page, stage, address):
    for width in (390, 1280):
        await page.set_viewport_size({"width": width, "height": 900})
        await page.goto(f"http://127.0.0.1:{stage.operator.port}/#/{address}")
        yield width


async def test_a_jobs_page_says_what_became_of_it(stage, page):
    stage.configure(nodes(2), flavor(), team("a", 8), team("b"))
    stage.submit("stuck", task(1, 2, on="k80-2", image_pull_error=True))
    stage.submit("slow", task(1, 1, on="k80-2", ready=False))
    stage.submit("broken", task(1, 1, on="k80-2", exit_code=3))
    stage.run("victim", task(1, 4), team="b", portability=0)
    stage.run("owner", task(1, 4))
    stage.submit("sweep", task(1, 0, duration="0s"), array={"indexes": "0-2"})
    async for _ in at_each_width(page, stage, ""):
        await shows(page, "#floor .stuck", "!stuck")
        await shows(page, "#floor .starting", "…")
        await follow(page, "default/victim")
        await shows(page, ".verdict", "Waiting")
        await shows(page, "#attempts tr", "Preempted")
        await expect(page.locator(".attempts .stay.preempted")).to_have_text("1")
        await shows(page, "#history tr", "Evict")
        await follow(page, "default/owner", "#attempts")
        await shows(page, ".verdict", "Running")
        await follow(page, "a")
        for name, state, selector, text in (
            ("stuck", "Stuck", "#pods", "Pull"),
            ("slow", "Starting", "#pods", "Starting"),
            ("broken", "Failed", "#attempts", "code 3"),
            ("sweep", "Succeeded", "#indexes", "-2"),
        ):
            await follow(page, f"default/{name}")
            await expect(page.locator(".verdict .reason")).to_have_text(state)
            await shows(page, selector, text)
            await page.go_back()
    await follow(page, "default/sweep")
    await expect(fact(page, "Indexes that succeeded")).to_have_text("0-2")
    await page.locator("#indexes a").first.click()
    await expect(fact(page, "Index of")).to_have_text("default/sweep")

    stage.remove("victim")
    await page.goto(f"http://127.0.0.1:{stage.operator.port}/#/job/default/victim")
    await shows(page, "#job", "There is no such GpuJob now")
    await shows(page, "#history tr", "default/owner")


async def test_a_nodes_page_has_its_slices_and_the_figures_are_those_of_status(stage, page):
    stage.configure(*hardware("VisibleDevices"), slices("VisibleDevices"), lab_team())
    stage.run("thesis", asking(), user=BOB)
    stage.submit("invalid", task(flavor="none"), user=BOB)
    stage.submit("huge", asking(1, 20), user=BOB)
    stage.submit("paused", asking(), user=BOB, suspend=True)
    for name, phase in (("invalid", "Pending"), ("huge", "Pending"), ("paused", "Suspended")):
        stage.until(name, phase=phase)
    view = json.loads(gpuyard("status", "--kubeconfig", stage.cluster.kubeconfig, "-o", "json").stdout)
    [person], [held] = view["people"], [row for row in view["devices"] if row["job"]]
    assert (len(view["running"]), len(view["waiting"]), person["waiting"]) == (1, 3, 2)
    async for _ in at_each_width(page, stage, ""):
        await shows(page, "article", "1 running, 2 waiting, 1 suspended")
        await shows(page, "#queue .head", "2 waiting, 1 suspended")
        await page.get_by_label("lab-server:").press("Enter")
        await expect(page.locator(".card h3")).to_have_text([f"Card {n}" for n in range(SERVER.count)])
        await expect(page.locator(".device")).to_have_count(12)
        await shows(page, f".card:has-text('Card {held['card']}') .device:has-text('{held['device']}')", BOB)
        await shows(page, "#load", "the operator has no --prometheus-url")
        await follow(page, BOB)
        await shows(page, "#limits td", f"{person['memory']} of {person['memory_limit']}")
        assert person["memory_limit"].endswith("G")


async def test_a_nodes_page_has_its_parts_and_their_load(cluster, operator_process, prometheus, page):
    operator_process.use("--prometheus-url", prometheus.url)
    stage, cards = Stage(cluster, operator_process), Cards("k80-1", 1)
    shared = {"devices": {"assignment": "VisibleDevices", "fractions": "WithinTeam"}}
    stage.configure(
        *hardware("VisibleDevices", cards), manifest("ResourceFlavor", "k80", shared), team("a", 1)
    )
    prometheus.gpus[None, cards.uuid(0)] = {UTIL: 87, ENGINE: 0.5}
    stage.run("notebooks", task(20) | {"gpuFraction": 0.045})
    cluster.wait(lambda: "busy" in operator_process.get("/api/load?name=k80-1")[1])
    async for _ in at_each_width(page, stage, "node/k80-1"):
        await expect(page.locator(".device p")).to_have_text(["default/notebooks 0.045 in quota"] * 20)
        await shows(page, "#node tr", "0.1free")
        await shows(page, "#load", "Card 087%")


async def test_a_nodes_page_says_why_it_is_suspect(stage, page):
    stage.configure(nodes(1, annotations=script(fail_pods=True)), flavor(), team("a", 4))
    for name in ("one", "two", "three"):
        stage.submit(name, task())
        stage.until(name, phase="Failed")
    async for _ in at_each_width(page, stage, "node/k80-1"):
        await shows(page, "#suspect", "3 jobs in a row failed there")
        await expect(page.locator("#suspect tbody tr")).to_have_count(3)
