"""The independent checker, applied to what the API server holds. End a cluster test with `promises_hold`."""

import time

from gpuyard.checker import Snapshot, check_settled, check_state
from gpuyard.engine.model import Settings
from gpuyard.engine.plan import ReservationPhase, ReservationReport
from gpuyard.intake.arrays import is_array
from gpuyard.intake.pods import read_pod
from gpuyard.intake.reservations import stored_nodes
from gpuyard.intake.status import read_record
from gpuyard.preview import live
from gpuyard.preview.mirror import Mirror


def snapshot(cluster, settings=None):
    """Fails an assert while some status is behind its spec. Invalid settings are left out.

    The objects are read as `gpuyard plan` reads them, but no cycle is run: all decisions are the operator's.
    """
    call, kube = cluster.sandbox.call, cluster.sandbox.kube
    found = call(live.read(kube, live.SCHEDULED_ON))
    call(live.read_devices(kube, found))
    call(live.read_ties(kube, found))
    mirror = Mirror(settings or Settings(), found.now)
    mirror.show_hardware(found)
    state, booked = mirror.state, {obj["metadata"]["name"]: obj for obj in found["Reservation"]}
    claims, catalog = state.pods(), mirror.catalog
    pods = [(obj, pod) for obj in found["Pod"] if (pod := read_pod(obj))]
    for obj, pod in pods:
        catalog.ties.note_pod(pod.name, obj, pod)
    jobs = [job for job in found["GpuJob"] if not is_array(job)]
    for job in jobs:  # each one's rules mark the others
        _job(catalog, job)
    return Snapshot(
        now=time.time(),
        settings=state.settings,
        nodes=list(state.nodes.values()),
        flavors=list(state.flavors.values()),
        teams=list(state.teams.values()),
        reservations=list(state.reservations.values()),
        verdicts={name: _verdict(booked[name]) for name in state.reservations},
        jobs=[_job(mirror.catalog, job) for job in jobs],
        pods=[*(catalog.charged(catalog.ties.tie_pod(pod)) for _, pod in pods), *claims],
        budgets=dict(state.budgets),
        usage={name: state.usage(name) for name in state.teams},
    )


def promises_hold(cluster, settings=None, timeout=15):
    """Wait until the checker finds nothing in two equal readings, and return that snapshot.

    `settings` are the engine's, where the operator has flags. The kinds are listed separately, so a
    single reading could mix two instants.
    """
    __tracebackhide__ = True

    def clean():
        first, second = snapshot(cluster, settings), snapshot(cluster, settings)
        found = [str(violation) for violation in (*check_state(second), *check_settled(second))]
        assert not found, found
        assert (first.jobs, first.pods) == (second.jobs, second.pods), "the cluster is still changing"
        return second

    return cluster.wait(clean, "the promises to hold", timeout)


def _status(obj):
    metadata, status = obj["metadata"], obj.get("status", {})
    assert status.get("observedGeneration") == metadata["generation"], f"{metadata['name']} is not yet seen"
    return status


def _verdict(obj):
    status = _status(obj)
    return ReservationReport(
        ReservationPhase(status["phase"]), stored_nodes(obj), blockers=tuple(status.get("blockers", ()))
    )


def _job(catalog, obj):
    status = _status(obj)
    # Only the operator knows what a dry run said.
    unqueued = ("InvalidSpec", "WaitingForPods", "WaitingForJob")
    refused = status.get("message", "") if status.get("reason") in unqueued else ""
    spec, record = catalog.read_job(obj, invalid=refused), read_record(obj)
    return spec if record.phase.finished else catalog.tied(spec, obj), record
