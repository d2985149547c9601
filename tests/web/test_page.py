"""The pages in headless Chromium, on states that are filled directly and a real ledger."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from gpuyard.engine.model import Quota, Reservation, Team
from gpuyard.ledger.routes import routes
from gpuyard.ledger.store import Database
from gpuyard.web.site import Site
from tests.ledger.books import Ledger
from tests.web import scenes
from tests.web.looking import fact, fits, follow, shows


@pytest.fixture
def history(tmp_path):
    ledger = scenes.a_week_of(Ledger(f"sqlite:///{tmp_path}/ledger"), 64, speech=8)
    yield ledger
    ledger.engine.dispose()


async def visit(page, serve, sight, ledger=None):
    client = await serve([*Site(sight).routes(), *(routes(Database(ledger.location)) if ledger else ())])
    await page.goto(str(client.make_url("/")))
    await expect(page.locator("#pulse")).to_have_text("Live")


async def test_the_first_page_shows_teams_nodes_and_the_queue_and_outlasts_an_outage(page, serve):
    sights = [scenes.small().sight()]
    await visit(page, serve, lambda: sights[-1])
    await expect(page.locator(".group h4")).to_have_text(["rack r1", "rack r2"])
    await expect(page.locator("#floor .borrowed", has_text="sweep")).to_have_text("Vsweep")
    await shows(page, "article", "24 of 24 + 4 borrowed")
    await shows(page, "#teams", "No history: the ledger does not answer.")
    await shows(page, "#queue .why", "bo uses 6/6 GPUs")
    await page.get_by_label("node-8:").hover()
    await expect(page.locator("#tip")).to_contain_text("cordoned")

    sights.append(None)
    await expect(page.locator("#pulse")).to_contain_text("still reading the cluster")
    await expect(page.get_by_label("node-4: 8 reserved robotics")).to_be_visible()
    sights.append(scenes.Scene(0).sight())
    await expect(page.locator("#totals")).to_contain_text("0 of 0 GPUs")
    await expect(page.locator("#pulse")).to_have_text("Live")


async def test_a_peak_is_true_in_every_range_and_a_chart_is_read_by_keyboard(any_page, serve, history):
    page = any_page
    await visit(page, serve, scenes.small().sight, history)
    await shows(page, "article:has-text('vision')", "peak 64")
    await follow(page, "vision")
    for hours, words in (("168", "Last 7 days"), ("24", "Last 24 hours")):
        async with page.expect_response(lambda reply, hours=hours: f"hours={hours}" in reply.url):
            await page.get_by_label("History").select_option(label=words)
        await expect(fact(page, "Peak GPUs")).to_have_text("64")
    [(spent, cost)] = history.rows("report", "gpu_hours cost", team="vision")
    await expect(fact(page, "GPU-hours")).to_have_text(f"{spent:.2f}")
    await expect(fact(page, "Cost")).to_have_text(f"{cost:.2f}")
    chart = page.get_by_label("GPUs over time")
    await expect(chart.locator(".y span")).to_have_text(["80", "40", "0"])
    await expect(chart.locator(".x span").first).to_contain_text(", 20")
    await chart.press("End")
    await expect(chart.locator(".reading")).to_contain_text("0 in quota + 0 borrowed, peak 0")
    readings = []
    for key in ("PageUp", "PageUp", "PageUp", "ArrowRight", "ArrowRight"):
        await chart.press(key)
        readings.append(await chart.locator(".reading").inner_text())
    assert any(reading.endswith("peak 64") for reading in readings), readings
    await fits(page)


async def test_every_view_has_a_link(any_page, serve, history):
    page = any_page
    await visit(page, serve, scenes.small().sight, history)
    await page.get_by_label("History").select_option("168")
    await page.get_by_label("Reason").select_option("UserAtLimit")
    await page.reload()
    await expect(page.locator("#queue td:first-child")).to_have_text(["speech/diarize"])
    await expect(page.get_by_label("History")).to_have_value("168")

    await page.get_by_label("node-1:").press("ArrowRight")
    await page.keyboard.press("Enter")
    await shows(page, "#load", "Card 097%")
    for name, selector, text in (
        ("speech/eval", ".verdict", "Running"),
        ("dara", "#jobs", "speech/eval"),
        ("speech", "#people", "6 of 6at limit"),
    ):
        await follow(page, name)
        await expect(page.locator("h1")).to_have_text(name)
        await page.reload()
        await shows(page, selector, text)
    await page.go_back()
    await expect(page.locator("h1")).to_have_text("dara")

    await follow(page, "Reservations", "nav")
    await expect(page.locator(".stay")).to_have_text(["Thesis deadline", "Firmware update"])
    await follow(page, "Later")
    await page.reload()
    await shows(page, "#calendar", "Nothing is reserved")
    for address in ("job/no/such", "team/%E0%A4", "node/constructor", "reservation/__proto__"):
        await page.evaluate("(address) => { location.hash = `#/${address}`; }", address)
        await shows(page, ".empty", "There is no such")


async def test_a_far_reservation_is_listed_with_its_year_nodes_and_troubles(any_page, serve):
    page, scene = any_page, scenes.Scene(3, vision=8)
    scene.add("rooted", "vision", 8, portability=0)
    [(_, record, _)] = scene.settle().each_job()
    taken, far = record.runs[0].spots[0].node, datetime(2040, 3, 1, tzinfo=UTC).timestamp()
    other = "node-1" if taken != "node-1" else "node-2"
    for name, node, start in (("far", other, far), ("rival", other, far), ("repair", taken, scene.now)):
        booked = Reservation(name, "h100", len(name), nodes=(node,), start=start, end=start + scenes.DAY)
        scene.state.set_reservation(booked)
    scene.settle()
    await visit(page, serve, scene.sight)
    await follow(page, "Reservations", "nav")
    await expect(page.locator("#reservations td:first-child")).to_have_text(["repair", "rival", "far"])
    await expect(page.locator("#reservations td:nth-child(2)")).to_have_text(
        ["ActiveBlocked", "Conflict", "Scheduled"]
    )
    await expect(page.locator("#reservations td:nth-child(6)")).to_have_text([taken, other, other])
    await shows(page, "#reservations td", "from Mar 1, 2040, 00:00 until Mar 2, 2040")
    await follow(page, "far")
    await follow(page, "Show its days")
    await expect(page.locator(".stay")).to_have_count(2)
    await follow(page, "repair")
    await expect(fact(page, "In its way")).to_have_text("vision/rooted")
    await fits(page)


async def test_one_search_finds_everything(any_page, serve):
    page = any_page
    await visit(page, serve, scenes.small().sight)
    await page.keyboard.press("/")
    await page.keyboard.type("CHEN")
    await expect(page.locator("#jobs td:first-child")).to_have_text(
        ["vision/segment", "vision/sweep", "vision/finetune"]
    )
    await expect(fact(page, "People")).to_have_text("chen")
    await fits(page)
    for words, kind, name in (
        ("thes", "Reservations", "thesis"),
        ("node-7", "Nodes", "node-7"),
        ("robo", "Teams", "robotics"),
    ):
        await page.get_by_label("Search").fill(words)
        await expect(fact(page, kind)).to_have_text(name)
    await page.reload()
    await expect(page.get_by_label("Search")).to_have_value("robo")
    await page.get_by_label("Search").fill("ml/gone")
    await shows(page, "#found", "the ledger may know ml/gone")


async def test_counts_add_up_and_a_new_team_changes_no_colour(page, serve):
    scene = scenes.small()
    scene.change("node-5", cordoned=True)
    scene.settle()
    await visit(page, serve, scene.sight)
    await shows(page, ".summary", "16 out of use, of which 8 still run work")
    marks = page.locator("article:has-text('vision') h3 b")
    await expect(marks).to_have_css("background-color", "rgb(106, 169, 244)")

    scene.state.set_team(Team("ai", (Quota("h100"),)))
    scene.state.set_team(replace(scene.state.teams["vision"], parent="ai"))
    scene.settle()
    await expect(page.locator("article h3 b").first).to_have_css("background-color", "rgb(229, 143, 192)")
    await expect(marks).to_have_css("background-color", "rgb(106, 169, 244)")
    borrowed = sum(
        scene.state.team_report(name).quotas[0].borrowed for name in ("vision", "speech", "robotics")
    )
    await shows(page, "#totals", f"used{borrowed} borrowed")
    await follow(page, "vision")
    await follow(page, "ai", "#team")
    await shows(page, "#its-teams", "vision4 running, 1 waiting")
    await expect(fact(page, "Jobs")).to_have_text("4 running, 1 waiting")


async def test_at_1000_nodes_it_pages_the_queue_and_redraws_only_what_changed(page, serve):
    scene = scenes.large()
    sight = scene.sight()
    await visit(page, serve, lambda: sight)
    await expect(page.locator(".node")).to_have_count(1000)
    await expect(page.locator("#queue tbody tr")).to_have_count(15)
    await follow(page, "Next")
    await shows(page, "#queue .pages", "30 of 5,")

    await page.evaluate("document.querySelectorAll('.bar').forEach((bar) => bar.classList.add('old'))")
    scene.change("node-500", cordoned=True)
    scene.settle()
    await expect(page.locator(".faulty")).to_have_count(1)
    assert 990 <= await page.locator(".bar.old").count() < 1000
    await page.get_by_label("Search").fill("SWEEP-4999")
    await expect(page.locator("#jobs td:first-child")).to_have_text(["speech/sweep-4999"])
