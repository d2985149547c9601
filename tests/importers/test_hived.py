"""What HiveD's configuration becomes."""

import textwrap
from pathlib import Path

import pytest
import yaml

from gpuyard.api.manifests import ManifestError, parse_manifests
from gpuyard.importers import hived

SAMPLE = (Path(__file__).parents[2] / "samples/migration/hived.yaml").read_text()


def run(text):
    out = hived.translate(parse_manifests(text.encode(), "in.yaml", bare=True))
    return {m["metadata"]["name"]: m["spec"] for m in out.manifests}, "\n".join(map(str, out.notes()))


def test_cells_above_at_and_below_the_node_keep_their_shapes_and_a_pinned_one_adds_to_the_quota():
    specs, _ = run(SAMPLE)
    assert specs["vision"]["quotas"] == [{"flavor": "a100", "cells": [{"level": "rack", "count": 1}]}]
    cells = [{"gpus": 4, "count": 1}, {"level": "node", "count": 1}]
    assert specs["speech"]["quotas"] == [{"flavor": "a100", "gpus": 4, "cells": cells}]
    assert specs["speech-demo"] == {
        "virtualCluster": "speech",
        "flavor": "a100",
        "nodes": ["n4"],
        "lendIdle": True,
    }


def test_the_readiness_timeout_that_hived_lacks_is_named():
    assert "approximated: a gang that is not ready in time" in run(SAMPLE)[1]


def test_the_older_spelling_of_pinned_cells_means_the_same():
    older = SAMPLE.replace("pinnedCellId", "reservationId").replace("pinnedCells", "reservedCells")
    specs, notes = run(older)
    assert specs == run(SAMPLE)[0]
    assert "dropped" not in notes


def test_a_config_map_gives_the_same_with_the_lines_of_the_outer_file():
    head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata:\n  policy.cfg: x\n  h.yaml: |\n"
    specs, notes = run(head + textwrap.indent("novelty: 1\n" + SAMPLE, "    "))
    assert specs == run(SAMPLE)[0]
    assert "in.yaml:5: ConfigMap c: data.policy.cfg: dropped" in notes
    assert "in.yaml:7: configuration: novelty: dropped" in notes
    specs, notes = run(yaml.safe_dump({"apiVersion": "v1", "kind": "ConfigMap", "data": {"h.yaml": SAMPLE}}))
    assert specs == run(SAMPLE)[0]
    assert "in.yaml:3[h.yaml]:7: " in notes


@pytest.mark.parametrize(
    ("children", "cards"),
    [
        ("[{}, {pinnedCellId: SPEECH-DEMO}]", ["4", "5", "6", "7"]),
        ("[{}, {cellChildren: [{}, {pinnedCellId: SPEECH-DEMO}, {}, {}]}]", ["5"]),
        ("[{cellChildren: [{cellAddress: 6, pinnedCellId: SPEECH-DEMO}]}]", ["6"]),
    ],
)
def test_a_pinned_cell_below_the_node_reserves_its_cards(children, cards):
    specs, _ = run(SAMPLE.replace("  pinnedCellId: SPEECH-DEMO", f"  cellChildren: {children}"))
    assert specs["speech-demo"]["devices"] == [{"node": "n4", "cards": cards}]


def test_chains_of_one_gpu_type_are_flavors_of_their_own():
    specs, _ = run(
        SAMPLE.replace("virtualClusters:", "  - {cellType: A100-NODE, cellAddress: n5}\nvirtualClusters:")
    )
    assert specs["a100-node"] == {"nodeLabels": {"gpuyard.io/flavor": "a100-node"}}
    assert specs["vision"]["quotas"][0]["flavor"] == "rack"


def test_a_valid_name_is_kept_and_the_others_make_way():
    specs, notes = run(SAMPLE + "  vision: {}\n  VISIÓN: {}\n")
    assert [bool(specs[name]["quotas"]) for name in ("vision", "vision-2", "vision-3")] == [
        False,
        False,
        True,
    ]
    assert "virtualClusters.Vision: approximated: is named vision-3" in notes


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("childCellType: A100,", "childCellType: RACK,", "never reaches a GPU"),
        (", isNodeLevel: true", "", "must have isNodeLevel"),
        ("cellAddress: n2", "cellAddress: n2; true", "can't be the name of a node"),
        ("cellAddress: n2", "cellAddress: 1.10", "put it in quotes"),
        ("- pinnedCellId: SPEECH-DEMO", "- pinnedCellId: X", "no physical cell has the id X"),
        ("{cellType: RACK, cellNumber: 1}", "{cellType: RACK.X, cellNumber: 1}", "X is not in the chain"),
        ("cellNumber: 4", "cellNumber: -4", "cellNumber: must be at least 0"),
        ("virtualClusters:", "---\nvirtualClusters:", "give only one"),
    ],
)
def test_bad_input_is_refused_with_its_place(old, new, says):
    with pytest.raises(ManifestError, match=rf"in.yaml:\d+: configuration: .*{says}"):
        run(SAMPLE.replace(old, new))
