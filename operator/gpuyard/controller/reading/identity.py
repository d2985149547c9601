"""Knows whether the policy that ties `spec.user` to the submitter is in force."""

from collections.abc import Callable

from gpuyard.api import names
from gpuyard.controller.watching.optional import OptionalFeed
from gpuyard.kube import Object, resources


class Identity:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._denying: set[str] = set()
        self._policies = OptionalFeed(resources.ADMISSION_POLICIES, lambda *_: wake(), wake)
        self.feeds = (self._policies, OptionalFeed(resources.ADMISSION_POLICY_BINDINGS, self._binding, wake))

    @property
    def doubt(self) -> str:
        """Why anyone may be able to submit under any name; empty if they can't."""
        if missing := next((feed.missing for feed in self.feeds if feed.missing), ""):
            return f"identity is unverified: {missing}"
        if names.IDENTITY_POLICY in self._policies and self._denying:
            return ""
        return (
            f"identity is unverified: the ValidatingAdmissionPolicy {names.IDENTITY_POLICY} is not in force, "
            "so anyone can submit under any name; apply manifests/policies/identity.yaml"
        )

    def _binding(self, name: str, obj: Object | None) -> None:
        spec = obj["spec"] if obj else {}
        if spec.get("policyName") == names.IDENTITY_POLICY and "Deny" in spec.get("validationActions", ()):
            self._denying.add(name)
        else:
            self._denying.discard(name)
        self._wake()
