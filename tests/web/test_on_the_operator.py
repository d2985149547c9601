"""The dashboard and the metrics of the real operator, on a real control plane."""

import json

from playwright.async_api import expect

from tests.controller.yard import manifest, task
from tests.support.operator import Operator
from tests.web.looking import fits, follow, shows
from tests.web.test_metrics import accepts, value

MARKUP = "<img src=x onerror=\"document.title='ran'\"></td><script>document.title='ran'</script>&amp;"


async def test_an_eviction_can_be_watched_and_users_text_stays_text(yard, cluster, operator, page):
    people = {"overrides": [{"user": MARKUP, "limits": {"gpus": 6}}]}
    guests = {"quotas": [{"flavor": "gpu", "gpus": 0}], "people": people}
    yard.set_up(nodes=2, gpus=4, owner=4, constructor=guests)
    window = {"nodes": [cluster.list("Node")[1]["metadata"]["name"]], "reason": MARKUP}
    cluster.apply(manifest("Reservation", "repair", window))
    cluster.wait(lambda: cluster.get("Reservation", "repair").get("status", {}).get("phase") == "Active")
    name = "tostring." + "x" * 50
    yard.run(name, task(gpus=4), team="constructor", user=MARKUP)
    yard.submit("limited", task(gpus=7), team="constructor", user=MARKUP)

    async def only_text():
        assert (
            not await page.locator("body script, main img, #tip img").count() and await page.title() != "ran"
        )
        await fits(page)

    await page.goto(f"http://127.0.0.1:{operator.port}/")
    await page.locator("#floor .borrowed", has_text=name).hover()
    await expect(page.locator("#tip")).to_contain_text(MARKUP)
    await shows(page, "#queue .why", MARKUP)
    await only_text()
    yard.submit("entitled", task(gpus=4), team="owner")
    await expect(page.locator("#floor .quota")).to_contain_text("entitled")
    await expect(page.locator("#floor .borrowed")).to_have_count(0)
    its_row = page.locator("#queue tr", has=page.get_by_role("link", name=name))
    await expect(its_row).to_contain_text("Attempt 1 ended")
    await follow(page, MARKUP)
    await expect(page.locator("h1")).to_have_text(MARKUP)
    await shows(page, "#limits", "0 of 6")
    await only_text()
    await follow(page, "Reservations", "nav")
    await expect(page.locator(".stay")).to_have_text(MARKUP)
    await only_text()


def test_the_leader_counts_and_a_standby_forwards_to_it(yard, cluster, operator, promtool):
    yard.set_up(counted=4)
    yard.run("job", task(gpus=3), team="counted")

    def counted():
        text = operator.get("/metrics")[1]
        assert 'gpuyard_decisions_total{action="Start",team="counted"} 1.0' in text
        return text

    text = cluster.wait(counted)
    accepts(promtool, "check", "metrics", text=text)
    assert value(text, "team_in_quota_gpus", team="counted", flavor="gpu") == 3
    assert value(text, "wait_seconds_count", team="counted", entitlement="InQuota") == 1
    assert value(text, "cycle_seconds_count") > 0 and value(text, "scheduling") == 1
    assert value(text, "ledger_gap") == 0

    standby = Operator(cluster.sandbox, "standby")
    standby.start()
    try:
        assert "default/job" in standby.get("/api/overview")[1] and standby.get("/")[0] == 200
        cluster.wait(lambda: "counted" in json.loads(standby.get("/api/usage?hours=1")[1])["teams"])
        own = standby.get("/metrics")[1]
        assert value(own, "leader") == 0 and "counted" not in own
    finally:
        standby.kill()


def test_an_operator_that_only_observes_reports_no_gap_in_the_ledger(cluster, operator):
    operator.use("--observe-only")
    text = operator.get("/metrics")[1]
    assert value(text, "scheduling") == 1 and value(text, "ledger_gap") == 0
