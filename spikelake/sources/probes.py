"""Sortings of several probes as one session."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from spikelake.sources.format import Recording

PROBE = re.compile(
    r"(?:^|[._ -])(imec\d+|probe(?!s\b)[ _-]?[a-z]?\d*(?<!probe))(?=$|[._ -])", re.IGNORECASE
)
# What sorters and acquisition programs call folders, which says nothing about the recording.
# Labs name animals such as KS014 and AP12 after people.
GENERIC = re.compile(
    r"(?=.*[a-z])((py)?kilosort|ks(?!\d{3})|phy|sort(ed|er|ing)?|output|results?"
    r"|alf|continuous|neuropix|pxi|ap(?!\d)|[\d._ -])+",
    re.IGNORECASE,
)
PROBE_DEPTH = 3


class Place(NamedTuple):
    """Where a sorting lies. Probes of one session share a `home`: their path without the probe."""

    home: Path
    probe: str | None
    above: Path


def locate_sorting(folder: Path) -> Place:
    """Find the probe that a path names, if it names one.

    >>> paths = ["d/run/run_imec1/kilosort4", "d/day2_ProbeA", "d/probe1/day1", "d/probes"]
    >>> [(place.home.as_posix(), place.probe) for place in map(locate_sorting, map(Path, paths))]
    [('d/run', 'imec1'), ('d/day2', 'ProbeA'), ('d/day1', 'probe1'), ('d/probes', None)]
    """
    near = [(above, PROBE.search(above.name)) for above in (folder, *folder.parents)[:PROBE_DEPTH]]
    if not (found := [(above, match[1]) for above, match in near if match]):
        return Place(folder, None, folder)
    home = above = found[-1][0].parent
    for part in folder.relative_to(above).parts:
        rest = PROBE.sub("", part).strip("._ -")
        if rest and rest != home.name and not GENERIC.fullmatch(rest):
            home /= rest
    return Place(home, found[0][1], above)


def folders_around(folder: Path) -> list[Path]:
    """List what a pattern may describe, innermost first: the folders, and the probes' home."""
    home, _, above = locate_sorting(folder)
    inner = (parent for parent in folder.parents if above in parent.parents)
    return [folder, *inner, home, above, *above.parents]


def misnames(fields: Mapping[str, str]) -> bool:
    """Say whether a pattern took a probe's or a sorter's folder for the subject or the session."""
    subject, session = fields.get("subject", ""), fields.get("session", "")
    return bool(PROBE.search(subject) or PROBE.search(session) or GENERIC.fullmatch(session))


def session_name(folder: Path) -> str:
    """Name a session after the nearest folder that is more than a sorter's name."""
    names = (above.name for above in (folder, *folder.parents))
    return next((name for name in names if name and not GENERIC.fullmatch(name)), folder.name)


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
