"""The client's requests, against the real API server."""

import pytest

from gpuyard.kube import ApiError, connect
from gpuyard.kube.resources import CONFIG_MAPS, PODS
from tests.support.cluster import pod


@pytest.fixture
async def kube(cluster):
    async with connect(cluster.kubeconfig) as client:
        yield client


def note(name, **data):
    return {"metadata": {"name": name, "namespace": "default", "labels": {"set": "a"}}, "data": data}


async def test_a_list_is_read_through_all_its_pages(kube):
    for number in range(5):
        await kube.create(CONFIG_MAPS, note(f"n{number}", text="é\n"))
    listing = await kube.listing(CONFIG_MAPS, "default", labels="set=a", page_size=2)
    assert [(i["metadata"]["name"], i["data"]["text"]) for i in listing.items] == [
        (f"n{n}", "é\n") for n in range(5)
    ]
    [brief] = await kube.list(CONFIG_MAPS, fields="metadata.name=n3", metadata_only=True)
    assert brief["metadata"]["name"] == "n3"
    assert "data" not in brief


async def test_a_strict_dry_run_returns_defaults_names_typos_and_stores_nothing(kube):
    checked = await kube.create(PODS, pod("p", 1), "default", dry_run=True, strict=True)
    assert checked["spec"]["containers"][0]["resources"]["requests"] == {"nvidia.com/gpu": "1"}
    assert await kube.find(PODS, "p", "default") is None
    with pytest.raises(ApiError, match=r"spec\.nodeSelecter") as caught:
        await kube.create(PODS, pod("p", spec={"nodeSelecter": {}}), "default", dry_run=True, strict=True)
    assert (caught.value.status, caught.value.reason, caught.value.transient) == (400, "BadRequest", False)


async def test_each_kind_of_patch_applies_and_a_stale_replace_conflicts(kube):
    first = await kube.apply(CONFIG_MAPS, note("n", a="1", b="2"))
    await kube.patch(CONFIG_MAPS, "n", {"data": {"a": None, "c": "3"}}, "default")
    last = await kube.patch(CONFIG_MAPS, "n", [{"op": "remove", "path": "/data/b"}], "default", type="json")
    assert last["data"] == {"c": "3"}
    with pytest.raises(ApiError, match="409 Conflict"):
        await kube.replace(CONFIG_MAPS, first)
    assert (await kube.replace(CONFIG_MAPS, last | {"data": {"d": "4"}}))["data"] == {"d": "4"}


async def test_delete_honours_its_precondition_and_grace(kube):
    uid = (await kube.create(PODS, pod("p", node="absent"), "default"))["metadata"]["uid"]
    with pytest.raises(ApiError, match="409 Conflict"):
        await kube.delete(PODS, "p", "default", uid="another")
    assert (await kube.delete(PODS, "p", "default", uid=uid, grace=7))["metadata"][
        "deletionGracePeriodSeconds"
    ] == 7
    await kube.delete(PODS, "p", "default", grace=0)
    assert await kube.delete(PODS, "p", "default") is None


async def test_a_name_never_addresses_anything_else(kube):
    await kube.create(CONFIG_MAPS, note("n"))
    with pytest.raises(ValueError, match="not a valid name"):
        await kube.delete(CONFIG_MAPS, "", "default")
    assert await kube.find(CONFIG_MAPS, "n?x=1", "default") is None
    assert await kube.find(CONFIG_MAPS, "n", "default")
