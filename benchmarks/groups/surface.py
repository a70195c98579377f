"""Every command, its Python twin and every page, on the demo's lake and on the survey's."""

import html
import inspect
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import spikelake
from benchmarks import survey_lake
from benchmarks.explorer import served
from benchmarks.survey import SESSIONS, write_session
from benchmarks.timing import SPIKELAKE, best_time, cost, duration, line
from spikelake.sources.simulator import write_simulated_session
from tests import allen_file

HEADER = ("Task", "Demo: command", "Demo: Python", "Survey: command", "Survey: Python")
JOIN = """SELECT area, label, count(*), median(firing_rate), median(cv2)
    FROM units JOIN spike_stats USING (unit_id) JOIN cell_types USING (unit_id) GROUP BY ALL"""
# Makes two calls in a new process, and prints how long each took. The first includes imports.
TWIN = """
import json, sys, time
times = []
for name, arguments, options in json.loads(sys.argv[1]):
    start = time.perf_counter()
    import spikelake
    result = getattr(spikelake.open("lake"), name)(*arguments, **options)
    if name == "array":
        result.values
    times.append(time.perf_counter() - start)
    if times[0] > float(sys.argv[2]):
        break
print(json.dumps(times))
"""
LONGEST_REPEATED = 15
PYTHON_ONLY = ("session", "array", "features", "connect")
Call = tuple[str, list[str], dict[str, Any]]


def calls(sessions: list[str], turn: int) -> dict[str, Call]:
    """Return the tasks in order. Only one that cannot be repeated differs in its second `turn`."""
    first, unit = sessions[0], f"{sessions[0]}/7"
    one, three = f"session_id = '{first}'", f"session_id IN {tuple(sessions[:3])}"
    few = f"{one} AND unit_index < 8"
    light = {"where": three, "splits": 1}
    events = {"where": few, "stimulus": "drifting_gratings"}
    listed = {
        "sql, counting units": (["SELECT count(*) FROM units"], {}),
        "sql, a join of three tables": ([JOIN], {}),
        "sql, one unit's PSTHs": ([f"FROM psth WHERE unit_id = '{unit}'"], {}),
        "session": ([first], {}),
        "array, a session's PSTHs": (["psth", first], {"stimulus": "drifting_gratings"}),
        **dict.fromkeys(["features", "connect", "tables", "status", "log"], ([], {})),
        "why": ([unit], {}),
        "tag": ([f"before{turn}"], {}),
        "ingest, one more session": (["../new"], {"dataset": "simulated"}),
        "compute, for that session": ([], {}),
        "predict, for that session": (["logreg"], {}),
        "diff, since before it": (["before0"], {}),
        "pull, a small session": (["allen-neuropixels"], {"origin": "../bucket"}),
        "label": (["speed"], {"sql": "SELECT unit_id, firing_rate > 8 AS label FROM spike_stats"}),
        "fit logreg": (
            ["logreg"],
            {"name": "again", "labels": "cell_class", "where": "dataset = 'simulated'"},
        ),
        "fit celltype, 3 sessions, 1 split": (["celltype"], {**light, "labels": "cell_class"}),
        "fit mlp, the same": (["mlp"], {**light, "labels": "cell_class"}),
        "fit lolcat, the same, 3 epochs": (
            ["lolcat"],
            {**light, "labels": "cell_class", "epochs": 3},
        ),
        "compare, the same, logreg alone": (
            [f"compared{turn}", "logreg"],
            {**light, "labels": "cell_class"},
        ),
        "explain": (["lolcat", f"explained{turn}"], {}),
        "use": (["again"], {}),
        "export_model": (["logreg", "model.zip"], {"overwrite": True}),
        "import_model": (["model.zip"], {"name": f"borrowed{turn}"}),
        "fit manifold, 3 sessions, 1 rank, 3 starts": (
            ["manifold"],
            {"where": three, "rank": 6, "starts": 3},
        ),
        "fit pca, a session in 10 ms bins": (["pca"], {"where": one, "bin_size": 0.01}),
        **{f"fit {model}, 8 units": ([model], events) for model in ("sta", "ln", "glm", "nim")},
        "report": ([], {"output": f"report{turn}.html"}),
        "export, a query": (["units.parquet"], {"sql": "FROM units", "overwrite": True}),
        "export, all tables": (["all.duckdb"], {"overwrite": True}),
        "export, a session as NWB": (["one.nwb"], {"session": first, "overwrite": True}),
        "remove, a session": ([sessions[-1 - turn]], {}),
        "restore": (["before0"], {}),
        **dict.fromkeys(["gc", "verify"], ([], {})),
    }
    return {task: (re.split(r"[ ,]", task)[0], *call) for task, call in listed.items()}


def run() -> Iterator[str]:
    survey = survey_lake.survey_folder()
    if not (survey / "lake").exists():
        survey_lake.build()
    with tempfile.TemporaryDirectory() as demo, tempfile.TemporaryDirectory(dir=survey) as large:
        cost(*SPIKELAKE, "demo", cwd=Path(demo))
        cost(*SPIKELAKE, "compute", cwd=Path(demo))
        for folder in (demo, large):
            Path(folder, "new").mkdir()
        write_simulated_session(Path(demo, "new/mouse7.nwb"), 7)
        write_session(Path(large, "new"), SESSIONS)
        lakes = _measure(Path(demo, "lake"), Path(demo)), _measure(survey / "lake", Path(large))
        for (task, *small), (_, *big) in zip(*lakes, strict=True):
            yield line(task, *small, *big)


def _measure(lake: Path, scratch: Path) -> Iterator[tuple[str, str, str]]:
    """Do each task by command on one copy of a lake, and from Python on another."""
    (scratch / "bucket").mkdir()
    allen_file.write_session(scratch / "bucket", 1)
    allen_file.write_sessions_table(scratch / "bucket", [1])
    for copy in ("command", "python"):
        shutil.copytree(lake, scratch / copy / "lake", copy_function=os.link)
    sessions = spikelake.open(lake).sql("FROM sessions ORDER BY 1")["session_id"].tolist()
    turns = [calls(sessions, turn) for turn in (0, 1)]
    for task in turns[0]:
        twice = [turn[task] for turn in turns]
        by_command: list[float] = []
        if twice[0][0] not in PYTHON_ONLY:
            _evict(scratch / "command/lake")
            for call in twice:
                if sum(by_command) <= LONGEST_REPEATED:
                    by_command.append(cost(*_command(*call), cwd=scratch / "command").seconds)
        _evict(scratch / "python/lake")
        twin = (sys.executable, "-c", TWIN, json.dumps(twice), LONGEST_REPEATED)
        output = cost(*twin, cwd=scratch / "python").output
        yield (
            _titled(task),
            _pair(by_command),
            _pair(json.loads(re.findall(r"\[[\d.e, -]+\]", output)[-1])),
        )
        if task == "report":  # Later, `restore` takes the models away.
            yield from _pages(scratch / "command/lake", f"{sessions[0]}/7")


def _command(name: str, arguments: list[str], options: dict[str, Any]) -> list[str]:
    """Spell a call as a command. What the method does not name is a setting."""
    named = inspect.signature(getattr(spikelake.Lake, name)).parameters
    if name == "compare":
        arguments = [arguments[0], "--model", arguments[1]]
    words = [*SPIKELAKE, name.replace("_", "-"), *arguments]
    for key, value in options.items():
        if key in named or name == "ingest":
            flag = "--" + {"name": "as", "origin": "from"}.get(key, key)
            words += [flag] if value is True else [flag, value]
        else:
            words += ["--set", f"{key}={value}"]
    return words


def _pages(lake: Path, unit: str) -> Iterator[tuple[str, str, str]]:
    pages = {
        "Overview": "/",
        "Units": "/units",
        "Units, as CSV": "/units.csv",
        "A unit": f"/unit?id={unit}",
        "Models": "/models",
        "A classifier": "/model?name=logreg",
        "A manifold": "/model?name=manifold",
        "SQL, that join": f"/sql?sql={' '.join(JOIN.split())}",
    }
    _evict(lake)
    start = time.perf_counter()
    with served(str(lake)) as client:
        client.get("/health").raise_for_status()
        yield "`serve`, until it answers", duration(time.perf_counter() - start), ""

        def load(path: str) -> None:
            for image in re.findall(
                r'<img[^>]* src="(/[^"]+)"', client.get(path).raise_for_status().text
            ):
                client.get(html.unescape(image)).raise_for_status()

        for title, path in pages.items():
            times = [best_time(lambda: load(path), most=1) for _ in range(2)]  # noqa: B023
            yield f"Page: {title}", _pair(times), ""


def _evict(lake: Path) -> None:
    """Drop a lake's files from the page cache, where the system can be asked to."""
    for folder, _, names in os.walk(lake) if hasattr(os, "posix_fadvise") else ():
        for name in names:
            with Path(folder, name).open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _titled(task: str) -> str:
    name, comma, rest = task.partition(",")
    return f"`{name.replace('_', '-')}`{comma}{rest}"


def _pair(times: list[float]) -> str:
    return " / ".join(map(duration, times))
