"""Kueue's objects as gpuyard's. This module sorts the input; each of the others translates one part of it."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from gpuyard.adoption.table import SHIPPED
from gpuyard.api.kinds import VirtualCluster
from gpuyard.api.manifests import Manifest
from gpuyard.importers.kueue.cohorts import add_departments, named_cohorts
from gpuyard.importers.kueue.configuration import note_device_classes, wait_for_pods_ready
from gpuyard.importers.kueue.flavors import add_flavors
from gpuyard.importers.kueue.jobs import QUEUE_LABEL, cron_job_for, job_for, priorities_of
from gpuyard.importers.kueue.kinds import object_for
from gpuyard.importers.kueue.quotas import Quotas
from gpuyard.importers.kueue.teams import access, policies, read_local_queues
from gpuyard.importers.naming import Names
from gpuyard.importers.source import Field
from gpuyard.importers.translation import Translation, drop_bookkeeping, filled

_GROUP, _CONFIG_GROUP = "kueue.x-k8s.io", "config.kueue.x-k8s.io"
_BETAS = ("v1beta1", "v1beta2")
_KNOWN = {
    (_GROUP, "ClusterQueue"): _BETAS,
    (_GROUP, "LocalQueue"): _BETAS,
    (_GROUP, "ResourceFlavor"): _BETAS,
    (_GROUP, "WorkloadPriorityClass"): _BETAS,
    (_GROUP, "Topology"): ("v1alpha1", *_BETAS),
    (_GROUP, "Cohort"): ("v1alpha1", *_BETAS),
    (_CONFIG_GROUP, "Configuration"): _BETAS,
    ("batch", "Job"): ("v1",),
    ("batch", "CronJob"): ("v1",),
    **{
        (row.api_version.split("/")[0], kind): (row.api_version.split("/")[1],)
        for kind, row in SHIPPED.items()
    },
}
_WORKLOADS = {"Job": job_for, "CronJob": cron_job_for} | dict.fromkeys(SHIPPED, object_for)


def translate(manifests: Iterable[Manifest], gpu_resources: Collection[str] = ()) -> Translation:
    out = Translation()
    found = _sort(out, manifests)
    queues = found["ClusterQueue"]
    names, cohorts = Names(), named_cohorts(queues, found["Cohort"])
    teams, departments = names.assign(queues), names.assign(cohorts)
    quotas = Quotas(queues, found["Cohort"], gpu_resources)
    flavors = add_flavors(out, found["ResourceFlavor"], found["Topology"], quotas)
    local_queues = read_local_queues(found["LocalQueue"].values(), teams)
    readiness = wait_for_pods_ready(found["Configuration"].get(""), list(queues.values()))
    note_device_classes(found["Configuration"].get(""))
    add_departments(out, cohorts, departments, quotas, flavors)
    for name, queue in queues.items():
        if teams[name] != name:
            queue["metadata"]["name"].approximate(f"is named {teams[name]}")
        spec = {
            **filled(parent=departments.get(quotas.cohort(name))),
            **access(queue["spec"], teams[name], local_queues),
            **quotas.of(name, flavors),
            **policies(queue["spec"], shares=quotas.shares(name)),
            **filled(jobDefaults=filled(waitForPodsReady=readiness)),
        }
        out.add(VirtualCluster, teams[name], spec, queue)
    priorities = priorities_of(found["WorkloadPriorityClass"])
    for kind, convert in _WORKLOADS.items():
        out.manifests.extend(
            filter(None, (convert(one, local_queues, priorities) for one in found[kind].values()))
        )
    return out


def _sort(out: Translation, manifests: Iterable[Manifest]) -> dict[str, dict[str, Field]]:
    """Objects by kind and name. Of two that are the same, the later wins, as with kubectl."""
    found: dict[str, dict[str, Field]] = defaultdict(dict)
    for manifest in manifests:
        roots = [out.open(manifest)]
        if manifest.kind == "ConfigMap":
            roots = out.unwrap(roots[0], lambda text: f"{_CONFIG_GROUP}/" in text)
        for root in filter(_is_known, roots):
            same_kind, key = found[root["kind"].text()], _identity(root)
            if key in same_kind:
                same_kind[key].drop(f"is replaced by the one at {root.source.manifest.where}")
            same_kind[key] = root
    for objects in found.values():
        for root in objects.values():
            drop_bookkeeping(root)
    return found


def _is_known(root: Field) -> bool:
    api_version, kind = root["apiVersion"].text(), root["kind"].text()
    group, _, version = api_version.rpartition("/")
    versions = _KNOWN.get((group, kind), ())
    if version in versions:
        return True
    if versions:
        root.drop(f"{api_version} is not a version that this importer knows: {', '.join(versions)}")
    elif QUEUE_LABEL in str(root.raw):
        root.drop("this kind is not converted; docs/workloads.md says how to queue its pods")
    else:
        kinds = {known.lower(): known for its_group, known in _KNOWN if its_group == group}
        near = get_close_matches(kind.lower(), kinds, 1, 0.9)
        root.drop(
            f"this kind has no equivalent ({api_version})" + (f"; is it {kinds[near[0]]}?" if near else "")
        )
    return False


def _identity(root: Field) -> str:
    kind, meta = root["kind"].text(), root["metadata"]
    if kind == "Configuration":
        return ""
    if kind in _WORKLOADS and not meta["name"] and meta["generateName"]:
        return str(id(root.source))
    if kind in (*_WORKLOADS, "LocalQueue"):
        return f"{meta['namespace'].text('default')}/{meta['name'].text()}"
    return meta["name"].text()
