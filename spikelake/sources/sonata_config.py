"""How long a SONATA simulation ran, from the configuration that names its spike file."""

import json
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import NamedTuple


class Run(NamedTuple):
    config: Path
    start_time: float
    stop_time: float


def find_run(spikes: Path) -> Run | None:
    """Look beside the output folder. Configurations that disagree declare nothing."""
    runs = []
    for config in sorted(spikes.parent.parent.glob("*config*.json")):
        # Most such files describe the circuit, or something else altogether.
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            document = json.loads(config.read_bytes())
            output, run = document["output"], document["run"]
            written = f"{output['output_dir']}/{output['spikes_file']}"
            target = config.parent / _expand(written, document.get("manifest", {}))
            if target.resolve().with_suffix("") == spikes.resolve().with_suffix(""):
                runs.append(Run(config, run.get("tstart", 0) / 1000, run["tstop"] / 1000))
    return runs[0] if len({run[1:] for run in runs}) == 1 else None


def _expand(path: str, manifest: dict[str, str]) -> str:
    """Fill in a manifest's variables, which may refer to one another.

    >>> _expand("$OUT/spikes.h5", {"$BASE": "${configdir}", "$OUT": "$BASE/output"})
    './output/spikes.h5'
    """
    variables = {"configdir": ".", **{name.lstrip("$"): text for name, text in manifest.items()}}
    for _ in range(min(len(variables), 5)):
        path = Template(path).safe_substitute(variables)
    return path
