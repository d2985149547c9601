"""Every flavor has nodes, and every GPU has a flavor. A private engine decides, so no leader is needed."""

from gpuyard.api import names
from gpuyard.api.flavor import FlavorSpec
from gpuyard.doctor.findings import Finding, broken, ok, warning
from gpuyard.engine.explain.views import View
from gpuyard.engine.model import Node, Settings
from gpuyard.engine.wording import count, some
from gpuyard.intake.lenient import mapping
from gpuyard.intake.nodes import in_flavor
from gpuyard.intake.tasks import gpu_resources
from gpuyard.kube import Client, resources
from gpuyard.preview import live
from gpuyard.preview.mirror import Mirror


async def check(kube: Client) -> dict[str, Finding]:
    needed = (resources.RESOURCE_FLAVORS, resources.NODES)
    cluster = await live.read(kube, needed, (resources.VIRTUAL_CLUSTERS, *live.DEVICES))
    mirror = Mirror(Settings(), cluster.now)
    mirror.show_hardware(cluster)
    specs = mirror.catalog.flavors
    if any(spec.devices.assignment == "DRA" for spec in specs.values()):
        await live.read(kube, live.DEVICES, live=cluster)  # names the right that is missing, if one is
    mirror.settle()
    found = {f"flavor {name}": _flavor(mirror.state, name, spec) for name, spec in specs.items()}
    none = {"flavors": broken("there is no ResourceFlavor; start from samples/teams.yaml")}
    return (found or none) | {"nodes": _nodes(mirror.state, cluster)}


def _flavor(state: View, name: str, spec: FlavorSpec) -> Finding:
    report = state.flavor_report(name)
    if spec.autoscale and not report.nodes:
        most = count(spec.autoscale.max_nodes, "node")
        return (
            warning("; ".join(report.problems)) if report.problems else ok(f"no nodes now, and up to {most}")
        )
    if not report.nodes or not report.capacity:
        return broken(f"it has no GPUs: {_why_empty(state, spec)}")
    size = f"{count(report.capacity, 'GPU')} on {count(report.nodes, 'node')}"
    if not report.healthy:
        return broken(f"none of its {size} can take work; `gpuyard status` shows the nodes")
    if report.problems:
        return warning(f"{'; '.join(report.problems)}; mend the nodes or the teams' quotas")
    return ok(f"{size}, {report.healthy} of them usable")


def _why_empty(state: View, spec: FlavorSpec) -> str:
    def labels(node: Node) -> dict[str, str]:
        return {"kubernetes.io/hostname": node.name, **dict(node.labels)}

    for key, value in spec.node_labels.items():
        values = {labels(node).get(key) for node in state.nodes.values()}
        if value not in values:
            seen = some(sorted(filter(None, values)), 3) or "none"
            return f"no node has the label {key}={value} (values in use: {seen}); correct spec.nodeLabels"
    nodes = {node.name for node in state.nodes.values() if in_flavor(spec, node)}
    if not nodes:
        return "no node has all of its labels; add nodes, or correct spec.nodeLabels"
    rivals = [
        flavor.name
        for flavor in state.counted_flavors()
        if flavor.resource == spec.resource_name
        and any(member.node.name in nodes for member in state.nodes_in(flavor.name) if member.gpus)
    ]
    if rivals:
        return f"its nodes belong to the flavor {some(rivals, 3)}; give it more nodeLabels, or delete it"
    source = {
        "Count": "their device plugin",
        "DRA": f"their DRA driver, the DeviceClass {spec.devices.device_class_name}",
        "VisibleDevices": f"their annotation {names.DEVICES_ANNOTATION}",
    }[spec.devices.assignment]
    return f"none of its nodes offers {spec.resource_name}; check {source} and spec.resourceName"


def _nodes(state: View, cluster: live.Live) -> Finding:
    served = {(node, resource) for node in state.nodes for resource in state.flavors_on(node) or ()}
    known = {flavor.resource for flavor in state.counted_flavors()}
    strays = {
        node.name: resource
        for node in state.nodes.values()
        for resource in gpu_resources(tuple((name, n) for name, n in node.allocatable if n), known)
        if (node.name, resource) not in served
    }
    flavored = {name for name, _ in served}
    for published in cluster["ResourceSlice"]:
        name, driver = published["spec"].get("nodeName"), published["spec"]["driver"]
        if driver.startswith("gpu.") and name in state.nodes and name not in flavored:
            strays[name] = f"DRA's {driver}"
    for node in cluster["Node"]:
        name = node["metadata"]["name"]
        if names.DEVICES_ANNOTATION in mapping(node, "metadata", "annotations") and name not in flavored:
            strays[name] = names.DEVICES_ANNOTATION
    if strays:
        told = some([f"{name} ({what})" for name, what in sorted(strays.items())], 3)
        return warning(f"no flavor has the GPUs of {told}, so no job gets them; add a ResourceFlavor")
    return ok(f"GPU nodes: {len(flavored)}, and none without a flavor")
