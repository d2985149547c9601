"""Random objects drawn from the CRDs in crds/, so that a new field is fuzzed as soon as it exists.

Names mostly refer to things that exist, since an object that is turned away at once tests little.
"""

import copy
import json
import re
from functools import cache
from pathlib import Path

import yaml
from pydantic import ValidationError

from gpuyard.api.fields import PRESERVE, VALIDATIONS
from gpuyard.api.kinds import KINDS
from gpuyard.api.names import API_VERSION

GPU = "nvidia.com/gpu"
NODES, FLAVORS, TEAMS, TASKS = ["n1", "n2", "n3", "n4"], ["f1", "f2"], ["t1", "t2"], ["a", "b", "master"]
TEXTS = [
    "",
    " ",
    "0",
    "-1",
    "x",
    "x" * 63,
    "x" * 253,
    "x" * 5000,
    "a.b",
    "a/b",
    "é٣²",
    "\n",
    "\0",
    "{%s}$(A)",
]
TEXTS += ["<b>'\"", "💥", "9" * 50, "9" * 5000, "port/TCP/80", "pods", "metadata.name", "Kind"]
DURATIONS = ["0", "1ms", "0.000000000000000000001ms", "1s", "90s", "1h", "999999999w", "999999999w" * 3]
TIMES = ["0001-01-01T00:00:00Z", "1970-01-01T00:00:01Z", "9999-12-31T23:59:59.999999999-23:59"]
TIMES += ["2001-09-09T01:46:30Z", "2001-09-09T01:47:00Z", "2001-09-09T03:00:00Z", "2100-01-01T00:00:00Z"]
TIMES += ["2100-01-01T00:00:00.000000001Z"]
QUANTITIES = [0, 1, 2, 4, 8, 0.5, "1n", "1Gi", "8Ei", "1e999", "1e-999", "9" * 100, 2**63 - 1, True, {}, []]
RANGES = ["0", "0", "1", "0-1", "0-3", "0,0", "1,0", "7", "0-4999", "0-99999999999", "3-1", "9" * 30]
CHARGES = ["", "count", "node", "rack", "2/0", "4/1", "2/99", "0/0", "2/", "/", "9" * 5000 + "/0", "2", "٢/٣"]
CHARGES += ["reservation:r1", "reservation:"]
RESOURCES = [GPU, "cpu", "memory", "pods", "amd.com/gpu", "requests.cpu", "hugepages-2Mi", "port/TCP/80"]
UUIDS = ["GPU-0", "GPU-1", "GPU-2", "GPU-3"]
LABELS = ["rack", "kubernetes.io/hostname"]
_LIKELY = {
    "adopted": ["Job", "Pod", "Gang", "JobSet", "LeaderWorkerSet", "Unheard"],
    "node": [*NODES, *NODES, *(f"{flavor}/new-1" for flavor in FLAVORS)],
    "nodes avoid": NODES,
    "flavor flavors": FLAVORS,
    "virtualCluster": TEAMS,
    "task successTasks succeeded name defaultGroup": TASKS,
    "level required preferred topology.name": ["node", "rack"],
    "nodeLabel nodeLabels key": LABELS,
    "resourceName": [GPU, GPU, GPU, "amd.com/gpu"],
    "limits": RESOURCES,
    "reservation": ["r1", "r2"],
    "namespaces": ["default"],
    "user users members": ["ann", "bob"],
    "cards devices": ["0", "1", *UUIDS],
    "replicas succeeded.value": RANGES,
    "charge": CHARGES,
    "reason": ["Preempted", "Completed", "WaitingForVictims", "InvalidSpec"],
    "type": ["Ready", "Finished", "Admitted"],
}
LIKELY = {field: values for fields, values in _LIKELY.items() for field in fields.split()}
_SELDOM = {
    "gpuFraction",
    "gpuMemory",
    "fractions",
    "adopted",
    "suspend",
    "finishedAt",
    "reservation",
    "people",
    "nodeLabels",
    "successTasks",
}
_SELDOM |= {"flavors", "topology", "maxTimeLimit", "maxPriority", "timeLimit", "resourceName", "limits"}


@cache
def schema_of(kind):
    plural = next(k.plural for k in KINDS if k.name == kind)
    crd = yaml.safe_load((Path(__file__).parents[2] / "crds" / f"{plural}.yaml").read_text())
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def value(rng, schema, field="", parent=""):
    if "enum" in schema:
        return rng.choice(schema["enum"])
    if schema.get(PRESERVE) or "type" not in schema:
        return template(rng) if "type" in schema else rng.choice(QUANTITIES)
    if "properties" in schema:
        return {
            name: value(rng, part, name, field)
            for name, part in schema["properties"].items()
            if name in schema.get("required", ()) or rng.random() < (0.15 if name in _SELDOM else 0.45)
        }
    if schema["type"] == "object":
        keys = (_text(rng, {}, field, parent) for _ in range(rng.randint(0, 2)))
        return {key: value(rng, schema["additionalProperties"], "value", field) for key in keys}
    if schema["type"] == "array":
        length = min(schema.get("maxItems", 40), 40 if rng.random() < 0.02 else rng.randint(0, 3))
        items = [value(rng, schema["items"], field) for _ in range(max(length, schema.get("minItems", 0)))]
        key = next(iter(schema.get("x-kubernetes-list-map-keys", ())), None)
        return list({item[key]: item for item in items}.values()) if key else items
    if schema["type"] == "string":
        return _text(rng, schema, field, parent)
    return rng.random() < 0.5 if schema["type"] == "boolean" else _number(rng, schema)


def _number(rng, schema):
    whole = schema["type"] == "integer"
    widest = 2**63 - 1 if whole else 1.7e308
    low, high = schema.get("minimum", -widest), schema.get("maximum", widest)
    choices = [0, 1, 1, 2, 4, 8] if rng.random() < 0.8 else [low, high, -1, *([] if whole else [5e-324, 0.5])]
    return rng.choice(
        [n for n in choices if low <= n <= high and (n != low or not schema.get("exclusiveMinimum"))]
    )


def _text(rng, schema, field, parent):
    if schema.get("format") == "date-time":
        return rng.choice(TIMES)
    rules = (re.match(r"self\.matches\('(.*?)'\)", rule["rule"]) for rule in schema.get(VALIDATIONS, ()))
    patterns = [schema.get("pattern", ""), *(rule[1] for rule in rules if rule)]
    likely = LIKELY.get(f"{parent}.{field}") or LIKELY.get(field, [])
    for choices in ([likely] if rng.random() < 0.93 else []) + [TEXTS + DURATIONS + TIMES]:
        fitting = [
            text
            for text in choices
            if schema.get("minLength", 0) <= len(text) <= schema.get("maxLength", len(text))
            and all(re.search(pattern.replace("$", r"\Z"), text) for pattern in patterns)
        ]
        if fitting:
            return rng.choice(fitting)
    raise AssertionError(f"add a text that fits {parent}.{field}")


def junk(rng, depth=2):
    if depth and rng.random() < 0.4:
        items = [junk(rng, depth - 1) for _ in range(rng.randint(0, 2))]
        return items if rng.random() < 0.5 else {rng.choice(TEXTS + RESOURCES): item for item in items}
    return copy.deepcopy(rng.choice([None, False, -1, 2**63 - 1, 1e308, *QUANTITIES, rng.choice(TEXTS)]))


def _slots(holder):
    for key, item in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
        yield holder, key
        if isinstance(item, dict | list):
            yield from _slots(item)


def template(rng):
    """A working template with some of all that gpuyard reads, and now and then junk in any place."""
    match = {"key": rng.choice(LABELS), "operator": rng.choice(["In", "NotIn", "Gt"]), "values": ["1"]}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    limits = {GPU: rng.choice([0, 1, 1, 2, 4, 8])}
    limits |= {rng.choice(RESOURCES): rng.choice(QUANTITIES)} if rng.random() < 0.15 else {}
    container = {"name": "main", "image": "busybox", "resources": {"limits": limits}}
    container |= {"env": [{"name": "A", "value": "b"}]}
    more = {
        "initContainers": [{**copy.deepcopy(container), "name": "side", "restartPolicy": "Always"}],
        "containers": [{**container, "ports": [{"containerPort": 80, "hostPort": 80}]}],
        "nodeSelector": {"rack": "1"},
        "tolerations": [{"operator": "Exists"}],
        "terminationGracePeriodSeconds": rng.choice([0, 2**63 - 1]),
        "hostNetwork": True,
        "resources": {"limits": {"cpu": 1}},
        "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}],
        "affinity": {
            "nodeAffinity": {required: {"nodeSelectorTerms": [{"matchExpressions": [match]}]}},
            "podAntiAffinity": {required: [{"topologyKey": rng.choice(LABELS), "labelSelector": {}}]},
        },
    }
    spec = {"containers": [container]} | {key: part for key, part in more.items() if rng.random() < 0.12}
    result = {"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}, "spec": spec}
    if rng.random() < 0.2:
        holder, key = rng.choice(list(_slots(result)))
        holder[key] = junk(rng)
    return result


def resource(rng, kind, name):
    """One that passes the schema's CEL rules too, as far as their twins in the models can tell."""
    schema, model = schema_of(kind), next(k.model for k in KINDS if k.name == kind)
    while True:
        spec = value(rng, schema["properties"]["spec"])
        body = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
        if kind == "VirtualCluster" and rng.random() < 0.9:
            spec["namespaces"] = ["default"]
            others = [quota for quota in spec.get("quotas", ()) if quota["flavor"] != "f1"]
            cells = rng.choice([[], [], [{"level": "node"}], [{"gpus": 2, "count": 2}]])
            plain = [{"flavor": "f1", "gpus": rng.choice([0, 8]), "cells": cells}, *others]
            spec["quotas"] = plain if rng.random() < 0.7 else spec.get("quotas", [])
        if kind == "GpuJob" and rng.random() < 0.9:
            spec["virtualCluster"] = rng.choice(TEAMS)
        try:
            model.model_validate(body)
        except ValidationError as error:
            if any(fault["msg"].removeprefix("Value error, ") in _rules(kind) for fault in error.errors()):
                continue
        return copy.deepcopy(body)


@cache
def _rules(kind):
    return {holder[key] for holder, key in _slots(schema_of(kind)) if key == "message" and "rule" in holder}


def status(rng, kind):
    schema = schema_of(kind)["properties"]["status"]
    made = value(rng, schema)
    if kind == "GpuJob" and rng.random() < 0.8:
        place = schema["properties"]["placement"]["items"]
        whole = place | {"required": list(place["properties"])}
        made["placement"] = [value(rng, whole) | {"extra": False}]
        made["placement"] += [value(rng, rng.choice([place, whole])) for _ in range(rng.randint(0, 3))]
    return made


def damage(rng, kind, real):
    """A real status with a few values replaced, removed or repeated."""
    made = copy.deepcopy(real)
    for _ in range(rng.randint(1, 3)):
        holder, schema, field = made, schema_of(kind)["properties"]["status"], ""
        while "properties" in schema:
            placed = holder.get("placement") and rng.random() < 0.6
            field = "placement" if placed else rng.choice(list(schema["properties"]))
            schema, part = schema["properties"][field], holder.get(field)
            if field == "placement" and part:
                if rng.random() < 0.4:
                    part.append(copy.deepcopy(rng.choice(part)))
                holder, schema = rng.choice(part), schema["items"]
            elif "properties" in schema and part and field != "lastStop":
                holder = part
            else:
                break
        if rng.random() < 0.2:
            holder.pop(field, None)
        else:
            holder[field] = value(rng, schema, field)
    return made


def node(rng, name):
    def odd(usual, *others):
        return rng.choice(others) if rng.random() < 0.1 else usual

    amounts = {GPU: odd(rng.choice(["4", "8"]), "0", "3", "1000000", "9E"), "cpu": odd("64", "0", "1m", "9E")}
    amounts |= {"memory": odd("1Ti", "0", "7Ei"), "pods": odd("110", "0", "1", "1000")}
    devices = [{"uuid": uuid, "resource": GPU, "card": odd(n, 0, 2**70)} for n, uuid in enumerate(UUIDS)]
    ready = {
        "type": "Ready",
        "status": odd("True", "False", "Unknown"),
        "lastTransitionTime": rng.choice(TIMES),
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": odd({"rack": rng.choice("12"), LABELS[1]: name}, {}, {"rack": ""}, {"rack": "9" * 63}),
            "annotations": {
                "gpuyard.io/devices": odd(json.dumps(devices), "[" * 9999, json.dumps(junk(rng)))
            },
        },
        "spec": odd({}, {"unschedulable": True}, {"taints": [{"key": "a", "effect": "NoExecute"}]}),
        "status": {
            "capacity": odd(amounts, {}, {GPU: "16"}),
            "allocatable": odd(amounts, {}, {"cpu": "1"}),
            "conditions": odd([ready], []),
        },
    }


def stray_pod(rng, name, owners):
    """Anybody's pod, which may pose as one of a job's."""
    number = ["0", "1", "2", "007", "9" * 39]
    labels = {"task": rng.choice(TASKS), "run": rng.choice(number), "replica": rng.choice(number)}
    meta = {"name": name, "namespace": "default", "labels": {f"gpuyard.io/{k}": v for k, v in labels.items()}}
    owner = rng.choice(owners)["metadata"]
    annotations = {
        "assigned": rng.choice([f"{GPU}=GPU-0,GPU-0", f"{GPU}=GPU-9", "=,", "cpu=GPU-1", "pods=a,b"]),
        "seat": f"{owner['uid']}/{labels['run']}/{labels['task']}/{labels['replica']}",
    }
    meta["annotations"] = {f"gpuyard.io/{k}": v for k, v in annotations.items() if rng.random() < 0.3}
    if rng.random() < 0.6:
        reference = {"apiVersion": API_VERSION, "kind": "GpuJob", "controller": True}
        meta["ownerReferences"] = [reference | {"name": owner["name"], "uid": owner["uid"]}]
    limits = {GPU: rng.choice(["0", "1", "4", "1000000"]), "cpu": rng.choice(["1m", "1", "9P"])}
    container = {"name": "main", "image": "busybox", "resources": {"limits": limits}}
    spec = {"nodeName": rng.choice([*NODES, "gone"]), "containers": [container], "restartPolicy": "Never"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def settings(rng):
    """Flavors, teams and reservations."""
    wanted = [("ResourceFlavor", FLAVORS), ("VirtualCluster", TEAMS)]
    wanted += [("Reservation", ["r1", "r2"][: rng.randint(0, 2)])]
    return [resource(rng, kind, name) for kind, names in wanted for name in names]


GOOD = "example.com/gpu"


def bystanders():
    """A flavor and a team on hardware that nothing above can name."""
    head = {"apiVersion": API_VERSION, "metadata": {"name": "good"}}
    share = {"namespaces": ["default"], "quotas": [{"flavor": "good", "gpus": 8}]}
    return [
        head | {"kind": "ResourceFlavor", "spec": {"resourceName": GOOD}},
        head | {"kind": "VirtualCluster", "spec": share},
    ]


def good_job(name):
    container = {"name": "main", "image": "busybox", "resources": {"limits": {GOOD: 1}}}
    spec = {
        "virtualCluster": "good",
        "tasks": [{"name": "a", "template": {"spec": {"containers": [container]}}}],
    }
    return {"apiVersion": API_VERSION, "kind": "GpuJob", "metadata": {"name": name}, "spec": spec}
