"""A lake of the simulated survey, built by `spikelake run`, with what each run cost."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from benchmarks.survey import SESSIONS, TAGS, write_survey
from benchmarks.timing import SPIKELAKE, Cost, cost

PIPELINE = f'''
[[sources]]
path = "files"
dataset = "simulated"

[labels.cell_class]
sql = """{TAGS}"""

[models.logreg]
labels = "cell_class"
'''
NEEDED_BYTES = 45e9


@cache
def survey_folder() -> Path:
    """Return where the lake lies. SPIKELAKE_SURVEY may name a folder to keep it in, and reuse."""
    if kept := os.environ.get("SPIKELAKE_SURVEY"):
        return Path(kept)
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


def build() -> dict[str, Cost]:
    """Run the pipeline, with every feature, on 5 sessions, on 50, on one more, and on none."""
    folder = survey_folder()
    folder.mkdir(exist_ok=True)
    if any(folder.iterdir()):
        raise SystemExit(f"{folder} is not empty, and what it holds would be counted.")
    if shutil.disk_usage(folder).free < NEEDED_BYTES:
        raise SystemExit(f"The survey needs {NEEDED_BYTES / 1e9:g} GB in {folder}.")
    (folder / "spikelake.toml").write_text(PIPELINE, encoding="utf-8")

    def run(numbers: range) -> Cost:
        write_survey(folder / "files", numbers)
        return cost(*SPIKELAKE, "run", cwd=folder)

    run(range(1))  # Compiles the kernels, if they are new.
    shutil.rmtree(folder / "lake")
    costs = {"tenth": run(range(1, 5))}
    shutil.rmtree(folder / "lake")
    costs |= {"first": run(range(5, 50)), "one more": run(range(50, 51)), "none": run(range(0))}
    shutil.rmtree(folder / "files")  # The lake keeps their sessions, and the disk has room again.
    run(range(51, SESSIONS))
    return costs
