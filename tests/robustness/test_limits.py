"""Input past the limits of docs/limits.md is refused, with work that doesn't grow with what it asks for."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.api import manifests, names, reference
from gpuyard.api.manifests import ManifestError, parse_manifests, read_manifests
from gpuyard.intake.status import read_record
from gpuyard.kube import decoding
from gpuyard.simulator import InputError, trace
from tests.api.examples import task, template
from tests.intake.test_catalog import catalog, job

pytestmark = pytest.mark.timeout(60)
HEAD = "apiVersion: v1\nkind: ConfigMap\n"
HEADER = "team,submit_s,gpus,duration_s,name\n"


def test_the_page_states_the_limits_in_force():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    assert reference.refreshed(page) == page, "run: python -m gpuyard.api.reference docs/limits.md"
    for limit in (
        f"{trace.MAX_BYTES // 2**20} MiB",
        f"{trace.MAX_LINE:,}",
        f"{trace.MAX_ROWS:,}",
        decoding.MAX_DEPTH,
    ):
        assert f"| {limit} |" in page


def doubling(line):
    return "".join(f"a{n + 1}: &a{n + 1} {line.replace('@', f'*a{n}')}\n" for n in range(40))


BOMBS = {
    "lists": ("a0: &a0 [x]\n" + doubling("[@, @]"), "aliases expand"),
    "merges": ("a0: &a0 {x: y}\n" + doubling("{<<: [@, @]}"), "aliases expand"),
    "text": (f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 100_000}]", "aliases expand"),
    "cycle": ("a: &a [*a]", "nested deeper"),
    "brackets": ("a: " + "[" * 10**6, "nest"),
    "dashes": ("a:\n" + "- " * 10**6, "nested deeper"),
    "digits": ("a: " + "9" * 10**6, "not a valid int"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_manifest_that_would_explode_is_refused_with_its_line(name):
    text, words = BOMBS[name]
    with pytest.raises(ManifestError, match=rf"^m\.yaml:\d+: .*{words}"):
        parse_manifests((HEAD + text).encode(), "m.yaml")


def test_nesting_is_taken_up_to_the_limit_and_no_further():
    def nested(depth):
        return f'{{"apiVersion": "v1", "kind": "A", "a": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'.encode()

    assert parse_manifests(nested(manifests.MAX_DEPTH))[0].kind == "A"
    for depth in (manifests.MAX_DEPTH + 1, 10**6):
        with pytest.raises(ManifestError, match=r"nested deeper|nesting depth"):
            parse_manifests(nested(depth))


@pytest.mark.parametrize(("read", "error"), [(read_manifests, ManifestError), (trace.read_trace, InputError)])
def test_a_huge_file_is_refused_without_being_read_whole(tmp_path, read, error):
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(2**38)
    with pytest.raises(error, match=r"huge: is larger than \d+ MiB"):
        read(tmp_path / "huge")
    (tmp_path / "huge").unlink()


@pytest.mark.parametrize(
    "cell", ["9", ",", '"', "\u0301\u0316"], ids=["digits", "commas", "quotes", "accents"]
)
def test_a_huge_line_of_a_trace_is_refused_with_its_number(cell):
    with pytest.raises(InputError, match=r"^t\.csv:2: is longer than"):
        trace.parse_trace(f"{HEADER}a,0,1,{cell * 10**6}\n".encode(), "t.csv")


def test_a_line_of_a_trace_may_reach_the_limit():
    row = "a,0,1,1,".ljust(trace.MAX_LINE, "x")
    assert len(trace.parse_trace(f"{HEADER}{row}\r\n".encode()).rows) == 1


def test_a_job_with_more_to_match_than_the_limit_is_invalid():
    def read(rules):
        return catalog().read_job(job(tasks=[task(template=template(tolerations=[{"key": "a"}] * rules))]))

    assert read(names.MAX_RULES).invalid == ""
    assert f"at most {names.MAX_RULES} tolerations" in read(names.MAX_RULES + 1).invalid


def test_a_small_status_does_not_unfold_into_millions_of_pods():
    notes = {"succeeded": {f"t{n}": f"0-{names.MAX_PODS - 1}" for n in range(50_000)}}
    assert len(read_record({"status": {"scheduler": notes}}).succeeded) == names.MAX_PODS


@settings(derandomize=True, database=None, max_examples=50, deadline=None)
@given(st.text('"\\[]{}a\n'))
def test_of_a_deep_object_all_but_the_depths_is_read(text):
    deep = '{"a":[' * 5000 + json.dumps(text) + "]}" * 5000
    read = decoding.decode(f'[{json.dumps(text)},{deep},{deep},"after"]'.encode())
    assert (read[0], read[3]) == (text, "after")
    assert read[1] == read[2] and json.dumps(read[1]).count("[") == decoding.MAX_DEPTH // 2


def test_too_many_rows_or_documents_are_refused():
    with pytest.raises(InputError, match="more than 500,000 rows"):
        trace.parse_trace((HEADER + "a,0,1,1\n" * 4_000_000).encode())
    with pytest.raises(ManifestError, match="more than 50,000 documents"):
        parse_manifests(b"---\na: 1\n" * 1_000_000)
