"""Returns a sandbox to its first state, without the seconds that the namespace controller would take."""

from contextlib import suppress

from gpuyard import shipped
from gpuyard.kube import ApiError, Resource
from gpuyard.kube.resources import ADMISSION_POLICIES, ADMISSION_POLICY_BINDINGS, CRDS, EVENTS, NAMESPACES
from gpuyard.sandbox.control_plane import ACCESS_KINDS
from tests.support.rights import lift_identity_policy

# The API server makes and removes these by itself.
SELF_KEPT = {"APIService", "FlowSchema", "IPAddress", "PriorityLevelConfiguration", "ServiceCIDR"}
SYSTEM_KEPT = {("Lease", "kube-system"), ("Lease", "gpuyard-system"), ("ConfigMap", "kube-system")}
INSTALLED = {(obj["kind"], obj["metadata"]["name"]) for obj in shipped.objects(*ACCESS_KINDS)}


class Sweep:
    def __init__(self, sandbox):
        self.sandbox, self.kube = sandbox, sandbox.kube
        self.kinds = self._discover()
        self.keep_current()

    def keep_current(self):
        """Spare all that exists now, such as what a session-scoped fixture has installed."""
        self.kept = {key: meta for key, meta in self._everything().items() if key[0] != EVENTS}

    def run(self):
        left = {}

        def swept():
            nonlocal left
            found = self._everything()
            left = {key: meta for key, meta in found.items() if not self._spared(key)}
            if not left:
                self._restore(found)
                return True
            only_namespaces = all(kind == NAMESPACES for kind, _, _ in left)
            self.sandbox.call_all(self._remove(key, meta, only_namespaces) for key, meta in left.items())
            return False

        try:
            self.sandbox.wait("the clean-up", swept, timeout=60)
        except Exception as error:
            error.add_note(f"left: {[(kind.kind, namespace, name) for kind, namespace, name in left][:20]}")
            raise

    def _discover(self):
        call = self.sandbox.call
        groups = call(self.kube.request("GET", "/apis"))["groups"]
        versions = [g["preferredVersion"]["groupVersion"] for g in groups if g["name"] != "events.k8s.io"]
        return [
            Resource(version, entry["kind"], entry["name"], entry["namespaced"])
            for version in ["v1", *versions]
            for entry in call(self.kube.request("GET", "/api/v1" if version == "v1" else f"/apis/{version}"))[
                "resources"
            ]
            if {"list", "delete"} <= set(entry["verbs"]) and entry["kind"] not in SELF_KEPT
        ]

    def _everything(self):
        async def of(kind):
            try:
                return await self.kube.list(kind, metadata_only=True)
            except ApiError as error:
                if error.status != 404:  # a test removed the CRD
                    raise
                return []

        return {
            (kind, item["metadata"].get("namespace"), item["metadata"]["name"]): item["metadata"]
            for kind, items in zip(self.kinds, self.sandbox.call_all(map(of, self.kinds)), strict=True)
            for item in items
        }

    def _spared(self, key):
        kind, namespace, name = key
        if (kind.kind, name) == ("ServiceAccount", "default"):
            return (NAMESPACES, None, namespace) in self.kept
        return key in self.kept or (kind.kind, namespace) in SYSTEM_KEPT

    async def _remove(self, key, meta, only_namespaces):
        kind, namespace, name = key
        with suppress(ApiError):  # the next pass finds whatever is left
            if meta.get("finalizers") and kind != CRDS:
                await self.kube.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
        with suppress(ApiError):
            if kind == NAMESPACES and only_namespaces and "deletionTimestamp" in meta:
                await self.kube.replace(kind, {"metadata": meta, "spec": {}}, subresource="finalize")
            await self.kube.delete(kind, name, namespace, grace=0)

    def _edited(self, key, meta):
        """A kind that has a generation also has a status, which changes by itself."""
        fields = ("uid", "generation" if "generation" in meta else "resourceVersion")
        return key[0] != NAMESPACES and any(meta[field] != self.kept[key][field] for field in fields)

    def _restore(self, found):
        installed = [key for key in self.kept if key[0] == CRDS or (key[0].kind, key[2]) in INSTALLED]
        if changed := [key for key in installed if key not in found or self._edited(key, found[key])]:
            # An apply would leave the fields that a test has added.
            added_to = (key for key in changed if key[0] not in (CRDS, NAMESPACES))
            self.sandbox.call_all(self.kube.delete(kind, name, where) for kind, where, name in added_to)
            if any(kind in (ADMISSION_POLICIES, ADMISSION_POLICY_BINDINGS) for kind, _, _ in changed):
                # Its return is how an install knows that the API server has caught up with all policies.
                lift_identity_policy(self.sandbox)
            self.sandbox.install()
            found = self._everything()
            self.kept |= {key: found[key] for key in installed if key[0] != NAMESPACES}
        for key, before in self.kept.items():
            if key[0] == NAMESPACES and key in found:
                fields = [f for f in ("labels", "annotations") if found[key].get(f) != before.get(f)]
                patch = [{"op": "add", "path": f"/metadata/{f}", "value": before.get(f, {})} for f in fields]
                if patch:
                    self.sandbox.call(self.kube.patch(NAMESPACES, key[2], patch, type="json"))
