"""A trace reads the same however it was saved, and a bad row is named by its line."""

import pytest

from gpuyard.api.units import millis
from gpuyard.simulator import InputError
from gpuyard.simulator.trace import parse_trace

HEADER = "team,submit_s,gpus,duration_s\n"
CLEAN = HEADER + "a,0.5,8,12000\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        b"sep=;\nTeam;Submit (s);GPUs;durationS;\nA;0,5;8,0;12.000,00;\n;;;;\n",
        ("Jobs in März,,,\n\n" + HEADER + '# a "note\n a , .5, 8,"12,000"\n' + HEADER).encode("cp1252"),
        b",gpus,duration_s,team,submit_s\n0,8.0,1.2E+04,a,0.5",
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(data):
    trace = parse_trace(data)
    assert [(r.team, r.submit_s, r.gpus, r.duration_s) for r in trace.rows] == [("a", 0.5, 8, 12000)]
    assert not trace.notes


@pytest.mark.parametrize(
    ("text", "cpu", "memory"),
    [
        ("team,submit_s,gpus,duration_s,cpu,memory\na,0,1,9,500m,64Gi", 0.5, 64 << 30),
        ("Team;Submit (s);GPUs;Duration (s);CPU;Memory\na;0;1;9;2,5;1,5 Gi", 2.5, 3 << 29),
        ("team,submit_s,gpus,duration_s,cpu,memory\na,0,1,9,8.0,6.4E+10", 8, 64 * 10**9),
    ],
)
def test_cpu_and_memory_are_quantities(text, cpu, memory):
    (row,) = parse_trace(text.encode()).rows
    assert (millis(row.cpu), millis(row.memory)) == (1000 * cpu, 1000 * memory)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("memory," + HEADER + "64GB,a,0,1,1", "t.csv:2: memory '64GB' must be a Kubernetes quantity"),
        ("cpu," + HEADER + "-1,a,0,1,1", "t.csv:2: cpu '-1' must be a Kubernetes quantity"),
        (CLEAN + "\na,0,0.5,1", "t.csv:4: gpus '0.5' must be a whole number"),
        (CLEAN + "a,0,1,nan", "t.csv:3: duration_s 'nan' must be a plain number"),
        (CLEAN + "a,-1,1,1", "t.csv:3: submit_s '-1' must not be negative"),
        (CLEAN + "a,0,1", "t.csv:3: has no duration_s"),
        (CLEAN + "a,0,1,12,000", "t.csv:3: has 5 values, but the header has 4"),
        (CLEAN + '"a,0,1,1\na,0,1,1\n', "t.csv:3: is not valid CSV"),
        (HEADER.replace(",", ";") + "a;0;1;1.200", "t.csv:2: duration_s '1.200' may have a decimal mark"),
        ("team,gpus,submit_s\na,1,1", "t.csv:1: the header lacks duration_s"),
        ("GPUs," + HEADER, "t.csv:1: the column gpus is there twice"),
        (HEADER, "t.csv: has no jobs"),
        ("", "t.csv:1: the header lacks team"),
        ("PK\x03\x04", "t.csv: is a workbook"),
    ],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(InputError) as raised:
        parse_trace(text.encode(), "t.csv")
    assert str(raised.value).startswith(message)


def test_a_column_that_is_not_used_is_named():
    trace = parse_trace(f"replica,{HEADER}2,a,0,1,1".encode(), "t.csv")
    assert trace.notes == ("t.csv: the column 'replica' is not used; is it replicas?",)


def test_no_job_is_silently_taken_for_a_comment():
    assert parse_trace(f"name,{HEADER}#12,a,0,1,1".encode()).rows[0].name == "#12"
    trace = parse_trace(f"{CLEAN}#N/A,0,1,1".encode(), "t.csv")
    assert trace.notes == ("t.csv:3: rows that begin with # are left out: 1 of them",)


def test_one_person_has_one_name_however_accents_are_stored():
    rows = parse_trace(f"user,{HEADER}Jose\u0301,a,0,1,90 s\nJos\xe9,a,0,1,90".encode()).rows
    assert {(row.user, row.duration_s) for row in rows} == {("Jos\xe9", 90)}


def test_a_stray_windows_byte_garbles_no_other_name():
    data = "team,submit_s,gpus,duration_s,user\na,0,1,1,José\n".encode() + "a,0,1,1,René\n".encode("cp1252")
    assert [row.user for row in parse_trace(data).rows] == ["José", "René"]
