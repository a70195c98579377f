"""Sortings of several probes as one session."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from spikelake.sources.format import Recording

PROBE = re.compile(r"(?:^|[._-])(imec\d+|probe[ _-]?[a-z]?\d*(?<!probe))(?:$|[._-])", re.IGNORECASE)
SORTER_FOLDER = re.compile(
    r"((py)?kilosort|ks|phy|sort(ed|er|ing)?|output|results?|alf|continuous|[\d._ -])+",
    re.IGNORECASE,
)


def locate_sorting(folder: Path) -> tuple[Path, str | None]:
    """Return the session's folder and the probe, where the path names one.

    >>> [locate_sorting(Path(p))[1] for p in ("d/run_imec1/kilosort4", "d/ProbeA", "d/probes")]
    ['imec1', 'ProbeA', None]
    """
    for above in (folder, *folder.parents[:2]):
        if match := PROBE.search(above.name):
            return above.parent, match[1]
    return folder, None


def session_name(folder: Path) -> str:
    """Name a session after the nearest folder that is more than a sorter's name."""
    names = (above.name for above in (folder, *folder.parents))
    generic = re.compile(rf"(?=.*[a-z]){SORTER_FOLDER.pattern}", re.IGNORECASE)
    return next((name for name in names if name and not generic.fullmatch(name)), folder.name)


def join_probes(parts: Mapping[str, Recording]) -> Recording:
    """Join the recordings of probes, in the order given."""
    recordings = list(parts.values())
    units = pd.concat([part["units"].assign(probe=probe) for probe, part in parts.items()])
    joined = {
        "spike_times": np.concatenate([part["spike_times"] for part in recordings]),
        "offsets": np.cumsum(np.r_[0, *(np.diff(part["offsets"]) for part in recordings)]),
        "units": units,
        "notes": [f"{probe}: {note}" for probe, part in parts.items() for note in part["notes"]],
    }
    if len(parts) > 1:
        joined["notes"].append(f"assumed that {' and '.join(parts)} share one clock")
    if shaped := [part for part in recordings if "waveforms" in part]:
        # Probes' clocks differ by parts in a million, which no waveform can show.
        rate, width = shaped[0]["waveform_rate"], max(p["waveforms"].shape[1] for p in shaped)
        waveforms, start = np.full((len(units), width), np.nan), 0
        for probe, part in parts.items():
            if np.isclose(part.get("waveform_rate", 0), rate, rtol=1e-3):
                rows, samples = part["waveforms"].shape
                waveforms[start : start + rows, :samples] = part["waveforms"]
            else:
                joined["notes"].append(f"{probe}: no waveforms at {rate:g} Hz")
            start += len(part["units"])
        joined |= {"waveforms": waveforms, "waveform_rate": rate}
    return joined
