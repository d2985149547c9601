"""The operator runs as its ServiceAccount, with the rights that the manifests give it and no more."""

from gpuyard.api.names import IDENTITY_POLICY
from gpuyard.kube.resources import ADMISSION_POLICY_BINDINGS
from gpuyard.shipped import ACCOUNT, refuses_forgery


def lift_identity_policy(sandbox):
    sandbox.call(sandbox.kube.delete(ADMISSION_POLICY_BINDINGS, IDENTITY_POLICY))
    sandbox.wait("the policy to go", lambda: not sandbox.call(refuses_forgery(sandbox.kube, "default")))


def allowed(sandbox, user, **attributes):
    review = {"spec": {"user": user, "resourceAttributes": attributes}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return sandbox.call(sandbox.kube.request("POST", path, review))["status"]["allowed"]


def missing_rights(sandbox, writes):
    """What RBAC refused among these audit records, and still does: a starting API server refuses all."""

    def lacking(write):
        if write.get("annotations", {}).get("authorization.k8s.io/decision") != "forbid":
            return False
        target = write["objectRef"]
        asked = {key: target.get(key, "") for key in ("resource", "subresource", "namespace", "name")}
        return not allowed(sandbox, ACCOUNT, verb=write["verb"], group=target.get("apiGroup", ""), **asked)

    return {f"{write['verb']} {write['requestURI']}" for write in writes if lacking(write)}
