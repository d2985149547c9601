"""People's terms, inventories and DRA objects, read without a cluster."""

import json
from dataclasses import replace

import pytest

from gpuyard.api import names
from gpuyard.engine.model import Device, Settings
from gpuyard.engine.record import Entitlement, Run, Spot, Stage
from gpuyard.intake import dra
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.device_classes import DeviceClass
from gpuyard.intake.errors import Invalid
from gpuyard.intake.inventory import read_inventory
from gpuyard.intake.people import workspace_name
from gpuyard.intake.placement import write_placement
from gpuyard.sandbox.devices import Cards, device_classes
from tests.controller.yard import job
from tests.scenarios.lab import BOB, DAN, SLICE, asking, lab_team, slices

ENTRY = {"uuid": "MIG-1", "resource": SLICE, "card": 0}


def lab(mode="Count", **options):
    catalog = Catalog(Settings())
    catalog.set_flavor(slices(mode))
    catalog.set_team(lab_team(**options))
    return catalog


def submitted(task, user="alice", **spec):
    return job("j", task, user=user, **spec) | {"metadata": {"name": "j", "namespace": "default"}}


def test_an_override_replaces_only_what_it_states():
    spec = lab().read_job(submitted(asking(), DAN))
    assert (spec.priority, spec.invalid) == (100, "")
    assert dict(spec.user_limits) == {"gpus": 3, "cpu": 16_000, "memory": 32 * 10**9}


def test_a_job_may_go_below_its_groups_priority():
    assert [lab().read_job(submitted(asking(), BOB, priority=n)).priority for n in (None, 0, -1)] == [
        50,
        0,
        -1,
    ]


@pytest.mark.parametrize(
    ("resources", "millicores"),
    [
        ({}, 4000),
        ({"requests": {"cpu": 6}}, 6000),
        ({"limits": {"cpu": "500m"}}, 500),
        ({"limits": {"cpu": "0"}}, 4000),
    ],
)
def test_a_default_limit_fills_a_gap_and_never_undercuts_a_request(resources, millicores):
    task = asking()
    task["template"]["spec"]["containers"][0]["resources"] = resources
    before = json.dumps(task)
    assert dict(lab().read_job(submitted(task)).tasks[0].limits)["cpu"] == millicores
    assert json.dumps(task) == before


@pytest.mark.parametrize(
    ("whole_pod", "millicores"),
    [({"limits": {"cpu": 6}}, 6000), ({"limits": {"cpu": 0}}, 4000), ({"requests": {"cpu": 90}}, 90_000)],
)
def test_resources_of_the_whole_pod_count_too(whole_pod, millicores):
    task = asking()
    task["template"]["spec"]["resources"] = whole_pod
    assert dict(lab().read_job(submitted(task)).tasks[0].limits)["cpu"] == millicores


def test_under_a_personal_limit_no_container_is_left_unlimited():
    catalog = lab(groups=[{"name": "student", "limits": {"cpu": 8}, "workspace": 0}])

    def fault(task, change=lambda spec: spec):
        answer = change(catalog.templates(submitted(task))["worker"]["spec"])
        return catalog.read_job(submitted(task), {"worker": answer}).invalid

    requesting, whole_pod = asking(), asking()
    requesting["template"]["spec"]["containers"][0]["resources"]["requests"] = {"cpu": 2}
    whole_pod["template"]["spec"]["resources"] = {"limits": {"cpu": 2}}
    assert not fault(requesting) and not fault(whole_pod)
    assert not fault(requesting, lambda spec: spec | {"initContainers": [{"name": "injected"}]})
    assert "the container main needs resources.limits.cpu" in fault(asking())
    assert "needs resources.limits.cpu" in fault(whole_pod, lambda spec: spec | {"resources": None})


@pytest.mark.parametrize(
    "spec", [{"containers": "x"}, {"containers": [{"resources": {"limits": {"cpu": "x"}}}]}]
)
def test_a_malformed_template_is_still_named_as_such(spec):
    found = lab(workspaces=True).read_job(submitted(asking() | {"template": {"spec": spec}}))
    assert found.invalid.startswith("spec.tasks[0].template.spec.containers")


def test_names_that_look_alike_get_different_workspaces_and_none_mounts_anothers():
    assert len({workspace_name(user) for user in ("a.b", "a-b", "A.b", "李", "王")}) == 5
    task = asking()
    task["template"]["spec"]["volumes"] = [{"persistentVolumeClaim": {"claimName": workspace_name(BOB)}}]
    assert "another person's workspace" in lab().read_job(submitted(task)).invalid
    assert not lab().read_job(submitted(task, BOB)).invalid


def test_exact_gpus_are_limited_so_that_the_status_fits_in_etcd():
    most = names.MAX_EXACT_GPUS
    assert not lab("DRA").read_job(submitted(asking(1, most))).invalid
    assert not lab().read_job(submitted(asking(1, most + 1))).invalid
    assert (
        f"at most {most} exact GPUs" in lab("VisibleDevices").read_job(submitted(asking(1, most + 1))).invalid
    )
    assert "at most 32 GPUs" in lab("DRA").read_job(submitted(asking(33))).invalid
    spots = tuple(Spot("t", n, "n" * 253, "f", "count", (f"{n:064}",)) for n in range(most))
    assert len(json.dumps(write_placement([Run(1, Entitlement.IN_QUOTA, Stage.CREATED, 0, spots)]))) < 2**20


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("", "is not JSON"),
        ("[" * 100_000, "is not JSON"),
        (ENTRY, "must be a valid list"),
        ([ENTRY | {"uuid": "a,b"}], r"\[0\].uuid"),
        ([ENTRY | {"uuid": "all"}], "not the UUID of one device"),
        ([ENTRY | {"grup": "x"}], "grup: unknown field"),
        ([ENTRY, ENTRY], "listed 2 times"),
    ],
    ids=range(7),
)
def test_a_malformed_inventory_names_its_fault(value, words):
    with pytest.raises(Invalid, match=words):
        read_inventory(value if isinstance(value, str) else json.dumps(value))


def test_a_class_and_a_resource_pick_their_devices_from_the_newest_slices():
    cards = Cards("n", 1, ("1g.10gb", "2g.20gb"))
    stale, new = Cards("n", 3, ("2g.20gb",)).resource_slice(1), cards.resource_slice(2)
    published = dra.current(map(dra.read_slice, (new, stale)))
    whole, mig = map(DeviceClass, device_classes())
    wanted = Device(cards.uuid(0, 1), SLICE, "0", cards.uuid(0), "pci0000:00", divisible=False)
    assert list(dra.offered(published, mig, SLICE)) == [wanted]
    assert list(dra.offered(published, mig, "nvidia.com/gpu"))[1:] == [
        replace(wanted, resource="nvidia.com/gpu")
    ]
    assert not list(dra.offered(published, whole, "nvidia.com/gpu"))


def selected(expression):
    published = dra.current([dra.read_slice(Cards("n", 1, ("1g.10gb", "2g.20gb")).resource_slice(1))])
    class_ = DeviceClass({"spec": {"selectors": [{"cel": {"expression": expression}}]}})
    return len(list(dra.offered(published, class_, "nvidia.com/gpu")))


@pytest.mark.parametrize(
    ("expression", "devices"),
    [
        ("(device.driver == 'other') || (device.attributes['gpu.nvidia.com'].type == 'mig')", 2),
        ("device.attributes['gpu.nvidia.com'].profile.startsWith('2g')", 1),
        ("device.attributes['example.com'].kind == 'nic'", 0),
    ],
)
def test_a_class_is_any_cel(expression, devices):
    assert selected(expression) == devices


def test_a_class_can_ask_for_a_capacity():
    large = "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0"
    class_ = DeviceClass({"spec": {"selectors": [{"cel": {"expression": large}}]}})
    devices = [{"name": size, "capacity": {"memory": {"value": size}}} for size in ("24Gi", "80Gi")]
    read = dra.read_slice({"spec": {"driver": "gpu.nvidia.com", "devices": devices}})
    assert [class_.selects(device.facts) for device in read.devices] == [False, True]


@pytest.mark.parametrize("expression", ["1 +", "semver('1.0.0').isLessThan(semver('2.0.0'))"])
def test_a_class_that_cannot_be_evaluated_is_not_guessed_at(expression):
    with pytest.raises(Invalid, match="can't evaluate"):
        selected(expression)
