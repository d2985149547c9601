"""Checks an install from end to end. It only reads and makes dry runs, and one check never hides another."""

import asyncio
from collections.abc import Awaitable

from gpuyard.doctor import crds, flavors, kinds, leader, ledger, policies, teams
from gpuyard.doctor.findings import Finding, Verdict, unchecked
from gpuyard.doctor.port import Port
from gpuyard.doctor.rights import OperatorRights
from gpuyard.kube import Client, KubeError
from gpuyard.preview.live import who_am_i

__all__ = ["Finding", "Verdict", "examine"]


async def examine(kube: Client, namespace: str, operator_url: str | None = None) -> dict[str, Finding]:
    """By the name of the check. Raises KubeError only if the API server can't be talked to at all."""
    caller = await who_am_i(kube)
    rights = OperatorRights(kube)
    port = asyncio.create_task(Port.find(kube, operator_url))
    groups = await asyncio.gather(
        _one("crds", crds.check(kube)),
        _one("leader", leader.check(kube, port)),
        _one("rights", rights.check()),
        _several("policies", policies.check(kube, namespace)),
        _one("ledger", ledger.check_writing(port)),
        _one("ledger storage", ledger.check_storage(kube, port)),
        _several("flavors", flavors.check(kube)),
        _one("other kinds", kinds.check(kube, rights)),
        _several("teams", teams.check(kube, caller, rights)),
    )
    return {name: finding for group in groups for name, finding in group.items()}


async def _one(name: str, check: Awaitable[Finding]) -> dict[str, Finding]:
    try:
        return {name: await check}
    except KubeError as error:
        return {name: unchecked(error)}


async def _several(name: str, check: Awaitable[dict[str, Finding]]) -> dict[str, Finding]:
    try:
        return await check
    except KubeError as error:
        return {name: unchecked(error)}
