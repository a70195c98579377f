"""Spike, trial and label tables, saved in the ways that people and spreadsheets save them."""

import json
import sys

import pandas as pd
import pytest

import spikelake
from spikelake import Session, SpikelakeError
from tests.support import command, rows, value, write_nwb

SPIKES = [["unit_id", "spike_time"], ["10", "0.25"], ["2", "1.5"], ["10", "1234.125"], ["é", "3"]]
TRIALS = [["start_time", "stop_time", "side"], ["0.5", "1.5", "côté"], ["1200.25", "1201", "b, c"]]
LABELS = [["unit_id", "label"], ["local/s/2", "pyramidal é"], ["local/s/10", "NA"]]


def text(table, separator=",", end="\n", cell=lambda c: c):
    quoted = ([f'"{cell(c)}"' if separator in cell(c) else cell(c) for c in row] for row in table)
    return "".join(separator.join(row) + end for row in quoted)


def headed(table, spell):
    return [[spell(name) for name in table[0]], *table[1:]]


def frame(table):
    def typed(cell):
        return float(cell) if cell.replace(".", "").isdigit() else cell

    return pd.DataFrame([list(map(typed, row)) for row in table[1:]], columns=table[0])


SAVES = {
    "plain": lambda t: text(t).encode(),
    "semicolons and decimal commas": lambda t: text(
        t, ";", cell=lambda c: c.replace(".", ",")
    ).encode(),
    "quoted decimal commas": lambda t: text(t, cell=lambda c: c.replace(".", ",")).encode(),
    "byte-order mark": lambda t: text(t).encode("utf-8-sig"),
    "Windows": lambda t: text(t, end="\r\n").encode("cp1252"),
    "Excel's Unicode text": lambda t: text(t, "\t", "\r\n").encode("utf-16"),
    "old Mac line ends": lambda t: text(t, end="\r").encode(),
    "capitals and spaces": lambda t: text(
        headed(t, lambda n: n.replace("_", " ").title())
    ).encode(),
    "padded": lambda t: text(t, ";", cell=lambda c: f" {c} ").encode(),
    "empty rows and columns": lambda t: text(
        [[*row, ""] for r in t for row in (r, [""] * len(r))]
    ).encode(),
    "title": lambda t: f"Mouse 7, day 2\nsep=,\n\n{text(t)}".encode(),
    "total": lambda t: (text(t) + "Total,1238.9\n").encode(),
    "decomposed accents": lambda t: text(t).replace("é", "e\u0301").encode(),
    "trailing separators": lambda t: (text(t[:1]) + text(t[1:], end=",\n")).encode(),
}


def ingest_all(folder, suffix, save):
    for name, table in {"s": SPIKES, "trials": TRIALS, "labels": LABELS}.items():
        save(table, folder / f"{name}{suffix}")
    lake = spikelake.open(folder / "lake")
    lake.ingest(folder / f"s{suffix}", trials=folder / f"trials{suffix}")
    lake.label("kind", folder / f"labels{suffix}")
    session = lake.session("local/s")
    assert {unit: session[unit].tolist() for unit in session.unit_names} == {
        "2": [1.5],
        "10": [0.25, 1234.125],
        "é": [3],
    }
    assert rows(lake, "SELECT start_time, stop_time, extra->>'side' FROM trials") == [
        (0.5, 1.5, "côté"),
        (1200.25, 1201, "b, c"),
    ]
    assert rows(lake, "SELECT unit_id, label FROM labels ORDER BY label DESC") == list(
        map(tuple, LABELS[1:])
    )


@pytest.mark.parametrize("way", SAVES)
def test_text_tables_read_the_same_however_they_are_saved(tmp_path, way):
    ingest_all(tmp_path, ".csv", lambda table, path: path.write_bytes(SAVES[way](table)))


def test_workbooks_and_parquet_read_the_same(tmp_path_factory):
    def workbook(table, path):
        frame(table).to_excel(path, index=False, startrow=2, startcol=1)

    def parquet(table, path):
        pd.DataFrame(table[1:], columns=table[0]).to_parquet(path)

    ingest_all(tmp_path_factory.mktemp("xlsx"), ".xlsx", workbook)
    ingest_all(tmp_path_factory.mktemp("parquet"), ".parquet", parquet)


def spikes(lake, tmp_path, content, **options):
    (tmp_path / "s.csv").write_text(content)
    report = lake.ingest(tmp_path / "s.csv", **options)
    return lake.session(value(lake, "SELECT session_id FROM sessions")), report


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("cluster,time\n1,15000\n1,45000\n1,90000", {"sample_rate": 30_000}),
        ("neuron,t\n1,500\n1,1500\n1,3000", {"time_unit": "ms"}),
        ("Unit;Time (ms)\n1;500\n1;1.500,0\n1;3 000", {"time_unit": "us"}),
        ("unit,time\n#,(ms)\n1.0,500\n1.0,1500\n1.0,3000", {}),
        ("time_ms population node_id\n500 v1 1\n1500 v1 1\n3000 v1 1", {}),
    ],
)
def test_time_units_are_read_or_declared(lake, tmp_path, content, options):
    assert spikes(lake, tmp_path, content, **options)[0][1].tolist() == [0.5, 1.5, 3]


def test_seconds_are_said_to_be_assumed_unless_the_column_has_a_unit(lake, tmp_path):
    assert "read t as seconds" in str(spikes(lake, tmp_path, "cell,t\n1,500")[1])
    assert "as seconds" not in str(spikes(lake, tmp_path, "cell,t_s\n1,400")[1])
    durations = pd.DataFrame({"unit": [1], "time": pd.to_timedelta([1500], "ms")})
    durations.to_parquet(tmp_path / "d.parquet")
    lake.ingest(tmp_path / "d.parquet", time_unit="ms")
    assert lake.session("local/d")[1].tolist() == [1.5]


def test_sample_counts_as_seconds_are_warned_of_in_csv_and_nwb(lake, tmp_path):
    session, report = spikes(lake, tmp_path, "unit,time\n1,15000\n1,45000\n1,90000")
    assert session[1][0] == 15_000
    assert "look like samples" in str(report)
    path = write_nwb(tmp_path / "n.nwb", [[15_000, 45_000, 90_000]])
    assert "look like samples" in str(lake.ingest(path))
    lake.ingest(path, sample_rate=30_000)
    assert lake.session("local/n")[0].tolist() == [0.5, 1.5, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("unit,time\n1,0.5\n\n1,soon", "s.csv: row 4 has 'soon' as spike_time"),
        ("unit,time\n1,0,5", "row 2 has more cells than the header"),
        ("unit\ttime\n1\t1,500", "may mark decimals or thousands"),
        ("unit,time\n,0.5", "row 2 has no unit_id"),
        ("unit,sample\n1,30000", "--sample-rate"),
        ("unit,trial,time\n1,1,0.1\n1,1,0.9\n1,2,0.5", "times start again with each trial"),
        ("1,0.5\n1,0.7", "no header row has the columns unit_id and spike_time"),
        ("unit,time,Time\n1,2,3", "appears twice"),
        ("", "the file is empty"),
    ],
)
def test_an_ambiguous_or_broken_table_names_its_cause(lake, tmp_path, content, message):
    with pytest.raises(SpikelakeError, match=message):
        spikes(lake, tmp_path, content)


def test_unit_facts_silent_units_and_observed_time_come_from_tables(lake, tmp_path):
    (tmp_path / "u.csv").write_text("Unit,Area,SNR\n1,VISp,2.5\n3,CA1,\n")
    (tmp_path / "o.csv").write_text("unit,start,end\n1,0,4\n2,0,1\n2,2,3\n3,0,8\n")
    content = "unit,time,tetrode,amplitude\n1,2,7,0.2\n1,1,7,0.1\n2,0.5,8,0.3"
    session, _ = spikes(
        lake, tmp_path, content, units=tmp_path / "u.csv", observed=tmp_path / "o.csv"
    )
    assert session.amplitudes.tolist() == [0.1, 0.2, 0.3]
    found = rows(lake, "SELECT area, n_spikes, observed_time, extra FROM units ORDER BY unit_id")
    assert [(*row[:3], json.loads(row[3])) for row in found] == [
        ("VISp", 2, 4, {"snr": 2.5, "tetrode": 7}),
        (None, 1, 2, {"tetrode": 8}),
        ("CA1", 0, 8, {}),
    ]
    with pytest.raises(SpikelakeError, match=r"u.csv: the recording has no unit '3' \(row 3\)"):
        lake.ingest(write_nwb(tmp_path / "n.nwb", [[1], [2]]), units=tmp_path / "u.csv")


def test_a_cluster_applies_the_options_that_depend_on_the_format(lake, tmp_path, cluster):
    (tmp_path / "u.csv").write_text("unit\n1\nsilent")
    spikes(lake, tmp_path, "unit,time\n1,2", units=tmp_path / "u.csv", scheduler=cluster)
    assert value(lake, "SELECT n_spikes FROM units WHERE source_unit_id = 'silent'") == 0
    path = write_nwb(tmp_path / "n.nwb", [[15_000, 45_000]])
    lake.ingest(path, sample_rate=30_000, scheduler=cluster)
    assert lake.session("local/n")[0].tolist() == [0.5, 1.5]


def test_trials_take_a_unit_and_an_offset_and_strays_are_reported_by_row(lake, tmp_path):
    (tmp_path / "t.csv").write_text(
        "Day 1\nonset,duration,cue_time,reaction_time\n0,500,100,50\n2000,500,2200,70\n90000,500,90100,60\n"
    )
    options = {"trials": tmp_path / "t.csv", "time_unit": "ms", "trial_offset": 10}
    session, report = spikes(lake, tmp_path, "unit,time_s\n1,10\n1,20", **options)
    columns = ["start_time", "stop_time", "cue_time", "reaction_time"]
    assert session.trials[columns].iloc[1].tolist() == [12, 12.5, 12.2, 0.07]
    assert "1 trial outside the span of the spikes (row 5)" in str(report)


def test_a_search_takes_spike_tables_and_says_what_it_skipped(lake, tmp_path):
    (tmp_path / "day1.csv").write_text("unit,time\n1,0.5")
    (tmp_path / "day1.h5").write_text("video")
    (tmp_path / "waveforms.csv").write_text("unit,time,microvolts\n1,0.5,7")
    (tmp_path / "notes.txt").write_text("a unit, a time")
    assert "skipped 3 other files: day1.h5, notes.txt, waveforms.csv" in lake.ingest(tmp_path).notes
    assert rows(lake, "SELECT session_id FROM sessions") == [("local/day1",)]


def test_labels_keep_their_evidence_and_author(lake, tmp_path):
    lake.add(Session("s", [[1], [2]]))
    (tmp_path / "l.csv").write_text(
        "cluster_id,cell type,evidence,author\n0,Pvalb,optotag,lab\n1,som,,\n"
    )
    assert "read Pvalb as PV, som as SST" in lake.label("cell_class", tmp_path / "l.csv").notes
    found = rows(lake, "SELECT label, evidence, author FROM labels ORDER BY unit_id")
    assert found == [
        ("PV", "optotag", "lab"),
        ("SST", "file", value(lake, "SELECT max(author) FROM runs")),
    ]


@pytest.mark.parametrize(
    "name", ['Ann\'s "best" day', "../../up", "é/ü", "..", "a; DROP VIEW units"]
)
def test_any_name_is_safe_as_an_id_and_makes_no_path(lake, tmp_path, name):
    session_id = lake.add(Session(name, {name: [0, 1, 4]}, subject_id=name), dataset=name)
    lake.compute("spike_stats", "iei_histograms")
    unit_id = value(lake, "SELECT unit_id FROM spike_stats")
    lake.label(name, pd.DataFrame({"unit_id": [unit_id], "label": [name]}))
    assert rows(lake, "SELECT unit_id, label FROM cell_types") == [(f"{session_id}/{name}", name)]
    assert lake.session(session_id)[name].tolist() == [0, 1, 4]
    assert lake.array("iei_histograms", session_id)["unit"].item() == unit_id
    assert [path.name for path in tmp_path.iterdir()] == ["lake"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on memory")
def test_input_past_the_limits_is_refused_within_2_gb(lake, tmp_path):
    import resource

    def capped(*arguments):
        def cap():
            resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

        result = command(*arguments, cwd=tmp_path, check=False, preexec_fn=cap, timeout=60)
        assert result.returncode == 1
        return result.stderr

    (tmp_path / "s.csv").write_text("unit,time\n1,0.5\n1,1e12")
    assert "samples or milliseconds, or hold a stray value" in capped("ingest", "s.csv")
    lake.add(Session("s", [[0.5]], trials={"start_time": [0], "stop_time": [2]}))
    assert "Check that bin sizes" in capped("compute", "psth", "--set", "bin_size=1e-9")


def test_ids_that_start_again_on_each_tetrode_are_different_neurons(lake, tmp_path):
    session, _ = spikes(lake, tmp_path, "tetrode,cluster,time\n1,1,0.1\n2,1,0.2\n2,2,0.3")
    assert session.unit_names == ["1/1", "2/1", "2/2"]
    with pytest.raises(SpikelakeError, match="rename that column to electrode"):
        spikes(lake, tmp_path, "Channel,Unit,Timestamp\n1,1,0.1\n2,1,0.2")


def test_times_within_trials_are_refused_whatever_the_column_is_called(lake, tmp_path):
    lines = [f"1,{rep},{time}" for rep in range(3) for time in (0.1, 0.3, 0.5, 0.9)]
    with pytest.raises(SpikelakeError, match="times start again with each rep"):
        spikes(lake, tmp_path, "\n".join(["unit,rep,time", *lines]))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("start_time,duration,offset\n1,2,-5", (1, 3, '{"duration":2.0,"offset":-5}')),
        ("trial_start,trial_stop,onset\n1,3,2", (1, 3, '{"onset":2}')),
        ("onset,offset\n1,3", (1, 3, "{}")),
        ("start (s),Cue time (ms)\n1,1500", (1, None, '{"cue_time":1.5}')),
        ("onset (ms),duration\n1000,500", "onset_ms has a unit but duration has none"),
        ("start (ms);side\n950;a\n1.200;b", "the point may mark decimals or thousands"),
    ],
)
def test_trial_columns_are_not_mistaken_for_each_other(lake, tmp_path, content, expected):
    (tmp_path / "t.csv").write_text(content)
    if isinstance(expected, str):
        with pytest.raises(SpikelakeError, match=expected):
            spikes(lake, tmp_path, "unit,time\n1,2", trials=tmp_path / "t.csv")
    else:
        spikes(lake, tmp_path, "unit,time\n1,2", trials=tmp_path / "t.csv")
        assert rows(lake, "SELECT start_time, stop_time, extra FROM trials") == [expected]


def test_what_a_second_ingest_leaves_out_is_named(lake, tmp_path):
    (tmp_path / "u.csv").write_text("unit,area\n1,CA1")
    (tmp_path / "o.csv").write_text("unit,start,stop\n1,0,1")
    options = {"units": tmp_path / "u.csv", "observed": tmp_path / "o.csv"}
    _, report = spikes(lake, tmp_path, "unit,time\n1,0.5\n1,2\n2,3", **options)
    assert "2 spikes outside observed time" in str(report)
    assert "1 unit with no observed time" in str(report)
    assert "no longer has area" in str(lake.ingest(tmp_path / "s.csv", replace="local/s"))
