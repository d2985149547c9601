"""The operator runs as its ServiceAccount, with the rights that the manifests give it and no more."""

from gpuyard.shipped import ACCOUNT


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
