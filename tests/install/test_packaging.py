"""The manifests, the chart, the Dockerfile and the workflow agree with each other and with the code."""

import json
import re
import tomllib

import yaml

from gpuyard.api.crds import definitions
from gpuyard.kube.config import SERVICE_ACCOUNT
from gpuyard.settings import ENV_PREFIX, OperatorSettings
from tests.install.shipped import CHART, MANIFESTS, ROOT, charted, kustomized, objects, pod_spec, run

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_chart_and_the_manifests_give_the_same_objects():
    assert charted() == kustomized()
    run("helm", "lint", "--strict", "--quiet", CHART)


def test_a_packaged_chart_needs_no_checkout(tmp_path):
    run("helm", "package", CHART, "--destination", tmp_path)
    package = tmp_path / f"gpuyard-{PROJECT['project']['version']}.tgz"
    assert objects(run("helm", "template", "other-name", package, "--no-hooks")) == kustomized()


def test_every_crd_and_every_file_is_installed():
    wanted = {("CustomResourceDefinition", crd["metadata"]["name"]) for crd in definitions()}
    for path in (*MANIFESTS.glob("operator/*.yaml"), *MANIFESTS.glob("policies/*.yaml")):
        if path.name != "kustomization.yaml":
            wanted |= objects(path.read_text()).keys()
    assert kustomized().keys() == wanted


def test_each_value_of_the_chart_has_its_effect(tmp_path):
    peer, toleration = {"ipBlock": {"cidr": "192.0.2.0/28"}}, {"operator": "Exists"}
    values = {
        "image": {"repository": "example.com/yard", "tag": "v2"},
        "imagePullSecrets": [{"name": "pull"}],
        "replicas": 3,
        "extraArgs": ["--portability", 0.5],
        "resources": {"limits": {"memory": "4Gi"}},
        "nodeSelector": {"pool": "system"},
        "tolerations": [toleration],
        "priorityClassName": "high",
        "podSecurityContext": {"runAsUser": 1000680000, "fsGroup": 7},
        "createNamespace": False,
        "ledger": {"secretName": "db-app", "secretKey": "uri", "storageClassName": "disks"},
        "networkPolicy": {"extraFrom": [peer]},
        "monitoring": {"prometheusOperator": True, "labels": {"release": "ours"}, "grafana": True},
    }
    assert values.keys() == yaml.safe_load((CHART / "values.yaml").read_text()).keys()
    (tmp_path / "values.json").write_text(json.dumps(values))
    rendered = charted("--values", tmp_path / "values.json")
    pod = pod_spec(rendered)
    container = pod["containers"][0]

    assert rendered["Deployment", "gpuyard"]["spec"]["replicas"] == 3
    assert (container["image"], container["args"][-2:]) == ("example.com/yard:v2", ["--portability", "0.5"])
    assert container["resources"]["limits"] == {"memory": "4Gi"} and container["resources"]["requests"]
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "system"}
    assert (pod["tolerations"], pod["priorityClassName"]) == ([toleration], "high")
    assert pod["securityContext"] == pod_spec(kustomized())["securityContext"] | values["podSecurityContext"]
    assert pod["imagePullSecrets"] == [{"name": "pull"}]
    secret = {"secretKeyRef": {"name": "db-app", "key": "uri", "optional": True}}
    assert {"name": "GPUYARD_DATABASE_URL", "valueFrom": secret} in container["env"]
    assert {"name": "GPUYARD_LEDGER_STORAGE_CLASS", "value": "disks"} in container["env"]
    assert peer in rendered["NetworkPolicy", "gpuyard"]["spec"]["ingress"][0]["from"]
    alerts, monitor = rendered["PrometheusRule", "gpuyard"], rendered["ServiceMonitor", "gpuyard"]
    assert alerts["spec"] == yaml.safe_load((MANIFESTS / "monitoring/alerts.yaml").read_text())
    assert monitor["metadata"]["labels"] == alerts["metadata"]["labels"] == {"release": "ours"}
    assert monitor["spec"]["selector"]["matchLabels"] == rendered["Service", "gpuyard"]["metadata"]["labels"]
    assert monitor["spec"]["endpoints"][0]["bearerTokenFile"] == str(SERVICE_ACCOUNT / "token")
    with_secret = charted("--set", "monitoring.prometheusOperator=true,monitoring.tokenSecret=scraper")
    [endpoint] = with_secret["ServiceMonitor", "gpuyard"]["spec"]["endpoints"]
    assert endpoint["authorization"]["credentials"]["name"] == "scraper" and "bearerTokenFile" not in endpoint
    dashboard = json.loads(rendered["ConfigMap", "gpuyard-grafana"]["data"]["gpuyard.json"])
    assert dashboard == json.loads((MANIFESTS / "monitoring/grafana.json").read_text())
    assert ("Namespace", "gpuyard-system") not in rendered
    assert ("NetworkPolicy", "gpuyard") not in charted("--set", "networkPolicy.enabled=false")


def test_a_misspelt_value_is_refused_by_name():
    assert "replicaCount" in run("helm", "template", CHART, "--set", "replicaCount=3", fails=True)


def test_the_deployment_sets_only_what_the_operator_reads():
    container = pod_spec(kustomized())["containers"][0]
    ours = {variable["name"] for variable in container["env"] if variable["name"].startswith(ENV_PREFIX)}
    assert ours and ours <= {ENV_PREFIX + name.upper() for name in OperatorSettings.model_fields}
    assert container["image"] == f"gpuyard:{PROJECT['project']['version']}"
    assert container["args"][-1] == f"0.0.0.0:{container['ports'][0]['containerPort']}"


def test_the_dockerfile_copies_what_a_wheel_needs_and_names_its_user_by_number():
    text = (ROOT / "Dockerfile").read_text()
    copied = {name for line in re.findall(r"^COPY (?!--)(.*)", text, re.M) for name in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / name).exists() for name in copied)
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {"pyproject.toml", PROJECT["project"]["readme"], *(p.split("/")[0] for p in packages)} <= copied
    # With runAsNonRoot and no runAsUser, a kubelet starts only an image whose user is a number above 0.
    assert re.fullmatch(r"[1-9]\d*(:\d+)?", re.findall(r"^USER (.*)", text, re.M)[-1])


def test_the_pod_leaves_its_ids_to_the_cluster_and_writes_only_where_any_user_can():
    """OpenShift's restricted-v2 refuses IDs and SELinux labels from outside the namespace's own range."""
    pod = pod_spec(kustomized())
    [container] = pod["containers"]
    assert pod["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    open_to_all = {volume["name"] for volume in pod["volumes"] if "emptyDir" in volume}
    writable = {mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] in open_to_all}
    [state] = (variable["value"] for variable in container["env"] if variable["name"] == "XDG_STATE_HOME")
    assert writable == {state, "/tmp"}


def test_the_workflow_is_valid_and_calls_the_ci_script():
    workflow = ROOT / ".github/workflows/ci.yaml"
    run("actionlint", workflow)
    assert {"run": ".ci/run"} in yaml.safe_load(workflow.read_text())["jobs"]["check"]["steps"]
