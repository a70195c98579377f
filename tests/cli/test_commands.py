import csv
import io
import json
import subprocess
import sys
from inspect import signature

import pytest

from spikelake import Lake, SpikelakeError
from spikelake.cli import main
from spikelake.cli.commands import app
from spikelake.sources.options import IngestOptions
from tests.support import planted_session


@pytest.fixture
def spikelake(lake, capsys, monkeypatch, tmp_path):
    """Run a command in this process, beside a small lake, and return its standard output."""
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        lake.add(planted_session(seed, trials={"start_time": [0], "stop_time": [1]}))

    def run(*arguments):
        capsys.readouterr()
        main(list(arguments))
        return capsys.readouterr().out

    return run


def test_the_commands_go_from_labels_to_cell_types(spikelake):
    truth = "SELECT unit_id, extra->>'truth' AS label FROM units WHERE source_unit_id < '4'"
    assert "12 labels" in spikelake("label", "cell_class", "--sql", truth)
    assert "computed for 3" in spikelake(
        "compute", "psth", "--as", "coarse", "--set", "bin_size=0.5"
    )
    assert "held-out subjects" in spikelake("fit", "logreg", "--as", "m", "--set", "splits=6")
    assert "up to date" in spikelake("predict", "m")
    assert "m serves cell_class" in spikelake("use", "m")
    assert "coarse" in spikelake("tables")
    assert "not computed" in spikelake("status")
    query = "SELECT count(model) n, (SELECT max(split) FROM model_scores) AS last FROM cell_types"
    assert json.loads(spikelake("sql", query, "--format", "json")) == [{"n": 12, "last": 5}]


def test_result_formats_keep_values_and_keep_formulas_inert(spikelake, tmp_path):
    query = (
        "-- odd\nSELECT '=1+1' AS a, -0.1::DOUBLE AS \"b'\", NULL AS c, 'é,\"' d, 'nan'::DOUBLE e"
    )
    assert json.loads(spikelake("sql", query, "--format", "json")) == [
        {"a": "=1+1", "b'": -0.1, "c": None, "d": 'é,"', "e": None}
    ]
    spikelake("sql", query, "--output", "out.csv")
    saved = list(csv.reader(io.StringIO((tmp_path / "out.csv").read_text(encoding="utf-8"))))
    assert saved[1][:4] == ["'=1+1", "-0.1", "", 'é,"']
    assert json.loads(spikelake("sql", "FROM labels", "--format", "json")) == []
    assert "local/day2/7" in spikelake("sql", "FROM units")
    assert "local/day2" not in spikelake("sql", "FROM units", "--at", "2")


def test_a_failed_query_leaves_the_output_file_alone(spikelake, tmp_path):
    (tmp_path / "out.csv").write_text("kept")
    with pytest.raises(SystemExit):
        spikelake("sql", "SELECT unit_id::INT FROM units", "--output", "out.csv")
    assert [path.read_text() for path in tmp_path.iterdir() if path.is_file()] == ["kept"]


def test_the_lake_is_the_option_then_the_variable_then_the_pipelines(
    spikelake, tmp_path, monkeypatch, capsys
):
    def missing(*arguments):
        with pytest.raises(SystemExit, match="1"):
            spikelake(*arguments)
        return capsys.readouterr().err

    (tmp_path / "spikelake.toml").write_text("lake = 'from_file'")
    assert "from_file" in missing("tables")
    monkeypatch.setenv("SPIKELAKE_LAKE", "from_variable")
    assert "from_variable" in missing("tables")
    assert "from_option" in missing("tables", "--lake", "from_option")
    assert "units" in spikelake("--lake", "lake", "tables")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sql", "FROM unit"], "Did you mean 'units'"),
        (["sql", "SELECT aera FROM units"], "area"),
        (["compute", "psth", "--set", "bin_size"], "KEY=VALUE"),
        (["predict", "nothing"], "spikelake fit"),
        (["fit", "logreg"], "no labels"),
        (["label", "x", "absent.csv"], "absent.csv: cannot be read"),
        (["run"], "spikelake.toml: cannot be read"),
        (["ingets"], "Did you mean 'ingest'"),
        (["frobnicate"], "Choices: compare, compute"),
        (["ingest", "x", "--datset=a"], "Did you mean '--dataset'"),
        (["compute", "--zzz"], "Choices: --as, --lake"),
        (["sql", "SELECT", "1"], "Put quotes around SQL"),
        (["compute", "PSTH"], "Did you mean 'psth'"),
        (["compute", "psth", "--set", "binsize=1"], "Did you mean 'bin_size'"),
        (["compute", "psth", "--set", "by=a", "--set", "by=b"], "as by=a,b"),
        (["pull", "allen-2p", "--from", ".", "--dry-run", "--set", "dry_run="], "not for --set"),
        (["fit", "logregg"], "Did you mean 'logreg'"),
        (["why", "local/day0/77"], "Did you mean 'local/day0/7'"),
        (["remove", "local/dy0"], "Did you mean 'local/day0'"),
        (["tables", "--at", "figure"], "There are none yet"),
        (["import-model", "absent.zip"], "absent.zip: "),
        (["demo"], "holds local, and the demo's data are simulated"),
    ],
)
def test_errors_are_short_and_exit_with_failure(spikelake, capsys, arguments, message):
    with pytest.raises(SystemExit, match=r"[12]"):
        spikelake(*arguments)
    assert message in capsys.readouterr().err


def test_each_command_has_a_method_with_the_same_words():
    # `open` takes the first two, settings are keywords, and a DataFrame needs no format.
    elsewhere = {"lake", "at", "settings", "sql.format", "sql.output", "diff.every"}
    commands = [app[name].default_command for name in app if not name.startswith("-")]
    assert len(commands) > 20
    for command in commands:
        name = command.__name__
        known = {*signature(getattr(Lake, name)).parameters, *elsewhere}
        known |= set(IngestOptions.model_fields) if name == "ingest" else set()
        assert [o for o in signature(command).parameters if not {o, f"{name}.{o}"} & known] == []


def test_methods_take_names_one_by_one_or_in_lists(spikelake, lake):
    assert len(lake.compute(["spike_stats", "bursts"], "psd").results) == 3
    lake.remove(("local/day0", "local/day1"))
    assert list(lake.features("cv").index.str[:10].unique()) == ["local/day2"]
    with pytest.raises(SpikelakeError, match="Name the files"):
        lake.ingest([])


def test_quick_commands_load_no_heavy_library(spikelake):
    spikelake("label", "k", "--sql", "SELECT unit_id, extra->>'truth' AS label FROM units")
    spikelake("fit", "lolcat", "--set", "epochs=1")
    script = """
import sys
from spikelake.cli import main

heavy = {"torch", "prefect", "dask", "numba"}
for arguments, also in [
    (["--help"], {"duckdb", "numpy", "pandas"}),
    (["sql", "FROM units"], {"numpy", "pandas"}),
    (["status"], set()),
    (["tables"], set()),
]:
    main(arguments)
    assert not (heavy | also) & set(sys.modules), arguments"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_json_has_null_for_what_is_not_finite_at_any_depth(spikelake):
    query = "SELECT [1, 'nan'::DOUBLE] AS x, {'a': '-inf'::DOUBLE} AS y, 'NaN' AS z; -- done"
    text = spikelake("sql", query, "--format", "json")
    assert json.loads(text) == [{"x": [1, None], "y": {"a": None}, "z": "NaN"}]
