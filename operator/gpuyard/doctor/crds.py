"""The CRDs are there, are served, and have this version's schema."""

from gpuyard.api import names
from gpuyard.api.crds import definitions
from gpuyard.doctor.drift import difference
from gpuyard.doctor.findings import FINE, REINSTALL, Finding, all_of, broken
from gpuyard.intake.lenient import conditions, mapping
from gpuyard.kube import Client, Object, resources


async def check(kube: Client) -> Finding:
    wanted = definitions()
    good = f"all {len(wanted)} are established, with this version's schema"
    return await all_of(*(_check(kube, crd) for crd in wanted), otherwise=good)


async def _check(kube: Client, wanted: Object) -> Finding:
    name = wanted["metadata"]["name"]
    stored = await kube.find(resources.CRDS, name)
    if stored is None:
        return broken(f"{name} is missing; {REINSTALL}")
    if "deletionTimestamp" in stored["metadata"]:
        return broken(f"{name} is being deleted; when it has gone, {REINSTALL}")
    known = conditions(mapping(stored, "status"))
    if known.get("Established", {}).get("status") != "True":
        cause = known.get("NamesAccepted", {}).get("message", "the API server has not taken it up")
        return broken(f"{name} is not established: {cause}; delete any other CRD that has its names")
    if path := difference(_served(wanted), _served(stored), names.VERSION):
        field = path.replace(".properties", "").replace(f"{names.VERSION}.schema.openAPIV3Schema.", "")
        return broken(f"{name} differs from this version's at {field}; {REINSTALL}")
    return FINE


def _served(crd: Object) -> Object:
    version: Object = next((v for v in crd["spec"]["versions"] if v["name"] == names.VERSION), {})
    return {key: version.get(key) for key in ("served", "subresources", "schema")}
