"""The table of kinds is sound, and the operator can read and suspend those that are installed."""

from gpuyard.adoption.table import Row, read_table
from gpuyard.api import names
from gpuyard.doctor.findings import FINE, Finding, broken, worst
from gpuyard.doctor.rights import OperatorRights
from gpuyard.intake.lenient import mappings
from gpuyard.kube import Client, resources


async def check(kube: Client, rights: OperatorRights) -> Finding:
    rows, faults = read_table(
        await kube.find(resources.CONFIG_MAPS, names.KINDS_CONFIG_MAP, names.SYSTEM_NAMESPACE)
    )
    found = [broken(f"the ConfigMap {names.KINDS_CONFIG_MAP}: {fault}") for fault in faults]
    installed = []
    for row in rows.values():
        if crd := await kube.find(resources.CRDS, row.crd):
            served = [one["name"] for one in mappings(crd["spec"]["versions"]) if one.get("served")]
            found.append(await _usable(row, served, rights))
            installed.append(row.kind)
    return worst(found, f"these can queue: {', '.join(installed)}" if installed else "none is installed")


async def _usable(row: Row, served: list[str], rights: OperatorRights) -> Finding:
    group, _, version = row.api_version.partition("/")
    if version not in served:
        return broken(f"the cluster has {row.kind} as {', '.join(served)}, not {version}; add a row for that")
    verbs = ("get", "list", "watch", "patch") if row.suspend else ("list", "watch")
    if lacking := await rights.lacks(verbs, group, row.plural):
        return broken(f"the operator may not {lacking}; bind a ClusterRole with that to its ServiceAccount")
    return FINE
