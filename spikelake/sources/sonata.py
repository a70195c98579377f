"""SONATA simulation output: a spike file, with the node files of its network if they are near."""

import re
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd

from spikelake.errors import InputError, some
from spikelake.sources.format import Declared, Format, Recording, naming
from spikelake.sources.grouping import group_by_unit
from spikelake.sources.hdf5 import children, holds, open_hdf5, text, values
from spikelake.sources.sonata_config import find_run

PER_SECOND = {"ms": 1e3, "milliseconds": 1e3, "s": 1.0, "seconds": 1.0}
V1_POPULATION = re.compile(
    r"e(?P<e>23|4|5|6)(?!\d).*|i(?P<i>1|23|4|5|6)(?P<gene>Pvalb|Sst|Htr3a|Vip)"
)
CLASSES = {None: "E", "Pvalb": "PV", "Sst": "SST", "Htr3a": "VIP", "Vip": "VIP"}


class Spikes(NamedTuple):
    """A population's spikes as a file lists them."""

    ids: np.ndarray
    timestamps: np.ndarray
    unit: str = "ms"


def read_sonata(path: Path, declared: Declared) -> Recording:
    nodes, notes = _read_nodes(path), []
    listed, description = _read_text(path) if path.suffix.lower() == ".csv" else _read_hdf5(path)
    tables, trains, counts = [], [], []
    listed = {name or _unnamed_population(path, nodes): own for name, own in listed.items()}
    silence = Spikes(np.empty(0, np.int64), np.empty(0))
    listed |= dict.fromkeys(_silent_populations(path, listed, nodes), silence)
    for population, spikes in listed.items():
        units = nodes.get(population)
        if units is None:
            notes.append(f"no node file for {population!r}, so its silent nodes are unknown")
            units = pd.DataFrame({"source_unit_id": np.unique(spikes.ids)})
        times, offsets = _trains(spikes, units["source_unit_id"])
        tables.append(units.assign(population=population))
        trains.append(times)
        counts.append(np.diff(offsets))
    if not tables:
        raise InputError("the spikes group holds no population. Check the simulation's output.")
    units, labels = _describe_v1(pd.concat(tables, ignore_index=True))
    run = find_run(path)
    return {
        "name": _name(path),
        "spike_times": trains[0] if len(trains) == 1 else np.concatenate(trains),
        "offsets": np.r_[0, np.cumsum(np.concatenate(counts))],
        "units": units,
        "labels": labels,
        "observed": [(run.start_time, run.stop_time)] if run else None,
        "modality": "simulation",
        "extra": description,
        "notes": notes,
    }


def _read_hdf5(path: Path) -> tuple[dict[str, Spikes], dict[str, str]]:
    with open_hdf5(path) as file:
        root = file["spikes"]
        groups = {"": root} if "timestamps" in root else dict(root)
        listed = {
            name: Spikes(
                group["node_ids" if "node_ids" in group else "gids"][()].astype(np.int64),
                group["timestamps"][()],
                text(group["timestamps"].attrs.get("units", "ms")),
            )
            for name, group in groups.items()
            if "timestamps" in group
        }
        return listed, {
            name: text(file.attrs[name]) for name in file.attrs if name == "description"
        }


def _read_text(path: Path) -> tuple[dict[str, Spikes], dict[str, str]]:
    separator = "," if b"," in _first_line(path) else r"\s+"
    table = pd.read_csv(path, sep=separator, dtype={"timestamps": float, "node_ids": np.int64})
    names = table.get("population", pd.Series("", index=table.index))
    listed = {
        str(name): Spikes(rows["node_ids"].to_numpy(), rows["timestamps"].to_numpy())
        for name, rows in table.groupby(names.fillna(""))
    }
    return listed, {}


def _unnamed_population(path: Path, nodes: dict[str, pd.DataFrame]) -> str:
    """The layout of 2018 does not name its population, but the network may leave only one."""
    named = [name for name in nodes if path.stem.startswith(f"{name}_")]
    candidates = named or _simulated(nodes)
    return candidates[0] if len(candidates) == 1 else "default"


def _silent_populations(
    path: Path, listed: dict[str, Spikes], nodes: dict[str, pd.DataFrame]
) -> list[str]:
    """Name the simulated populations that a whole run's output leaves out, having no spike."""
    simulated = _simulated(nodes)
    is_input = path.parent.name.startswith("input") or (listed and not set(listed) & set(simulated))
    # A file that is named after a population says nothing of the others.
    is_part = any(f"_{name}_" in f"_{path.stem}_" for name in nodes)
    return [] if is_input or is_part else [name for name in simulated if name not in listed]


def _simulated(nodes: dict[str, pd.DataFrame]) -> list[str]:
    return [name for name, table in nodes.items() if not _is_virtual(table)]


def _is_virtual(nodes: pd.DataFrame) -> bool:
    return "model_type" in nodes and bool((nodes["model_type"] == "virtual").all())


def _trains(spikes: Spikes, known: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    ids, timestamps, unit = spikes
    if unit not in PER_SECOND:
        raise InputError(f"the time of its spikes is in {unit!r}. Use one of {some(PER_SECOND)}.")
    if len(timestamps) != len(ids):
        raise InputError(
            f"there are {len(timestamps):,} timestamps but {len(ids):,} node ids. Write it again."
        )
    owners = pd.Index(known).get_indexer(ids)
    if (owners < 0).any():
        raise InputError(
            f"nodes {some(np.unique(ids[owners < 0]))} spike but are not in the node file. "
            "Keep the spikes with the network that made them."
        )
    return group_by_unit(timestamps, owners, len(known), per_second=PER_SECOND[unit])


def _node_files(path: Path) -> list[Path]:
    """Find the network beside the spikes, or where BMTK keeps it."""
    for folder in (path.parent, path.parent / "network", path.parent.parent / "network"):
        if found := sorted(folder.glob("*nodes.h5")):
            return found
    return []


def _types_file(node_file: Path) -> Path:
    return node_file.with_name(node_file.name.removesuffix("nodes.h5") + "node_types.csv")


def _read_nodes(path: Path) -> dict[str, pd.DataFrame]:
    populations = {}
    for node_file in _node_files(path):
        with naming(node_file.name), open_hdf5(node_file) as file:
            for name, group in children(file["nodes"]).items():
                populations[name] = _with_types(_node_table(group), _types_file(node_file))
    return populations


def _node_table(population: h5py.Group) -> pd.DataFrame:
    types = population["node_type_id"][()].astype(np.int64)
    ids = population["node_id"][()] if "node_id" in population else np.arange(len(types))
    table = pd.DataFrame({"source_unit_id": ids.astype(np.int64), "node_type_id": types})
    owners, rows = population["node_group_id"][()], population["node_group_index"][()]
    parts = []
    for owner in np.unique(owners):
        members = np.flatnonzero(owners == owner)
        group = population.get(str(owner), {})
        properties = {
            name: _property(group, name)[rows[members]].tolist()
            for name, item in children(group).items()
            if isinstance(item, h5py.Dataset)
        }
        parts.append(pd.DataFrame(properties, index=members))
    return table.combine_first(pd.concat(parts))


def _property(group: h5py.Group, name: str) -> np.ndarray:
    """Read a property of nodes. An enumeration holds positions in its list under `@library`."""
    stored = values(group[name])
    if name not in group.get("@library", ()) or stored.dtype.kind not in "iu":
        return stored
    library = values(group["@library"][name])
    if ((stored < 0) | (stored >= len(library))).any():
        raise InputError(
            f"{name} points outside the {len(library):,} values of its @library. Write it again."
        )
    return library[stored]


def _with_types(nodes: pd.DataFrame, types_file: Path) -> pd.DataFrame:
    """Add the properties of each node's type. A node's own value wins."""
    if not types_file.exists():
        return nodes
    types = pd.read_csv(types_file, sep=r"\s+").drop_duplicates("node_type_id")
    inherited = types.set_index("node_type_id").reindex(nodes["node_type_id"])
    return nodes.combine_first(inherited.set_axis(nodes.index))


def _describe_v1(units: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Read layer and cell type from the population names of the Allen V1 model."""
    names = units.get("pop_name", pd.Series()).astype("str")
    kinds = {}
    for name in names.dropna().unique():
        if match := V1_POPULATION.fullmatch(name):
            layer = (match["e"] or match["i"]).replace("23", "2/3")
            kinds[name] = f"e{match['e']}" if match["e"] else name, CLASSES[match["gene"]], layer
    if not kinds:
        return units, None
    table = pd.DataFrame.from_dict(kinds, "index", columns=["v1_type", "cell_class", "layer"])
    known = names[names.isin(kinds)]
    table = table.loc[known].set_axis(known.index)
    labels = table.drop(columns="layer").rename_axis(index="unit", columns="scheme").stack()
    labels = labels.reset_index(name="label").assign(evidence="simulation")
    found = table[["layer"]].assign(area="VISp")
    return units.combine_first(found), labels


def _name(path: Path) -> str:
    """Name the run after its folder, since most spike files are called `spikes.h5`."""
    folder = path.parent
    if folder.name.startswith(("output", "input")):
        run = folder.name.removeprefix("output").strip("_")
        prefix = "-".join(filter(None, [folder.parent.name, run]))
    else:
        prefix = folder.name
    return prefix if path.stem == "spikes" else f"{prefix}-{path.stem}"


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(200)


def _is_incidental(path: Path) -> bool:
    """Spikes fed into a network are not its result, and BMTK writes its result as text too."""
    return path.name == "inputs" or (path.suffix == ".csv" and path.with_suffix(".h5").exists())


def _recognises(path: Path) -> bool:
    if path.suffix.lower() == ".csv" and path.is_file():
        return {b"timestamps", b"node_ids"} <= set(re.findall(rb"\w+", _first_line(path)))
    if path.suffix.lower() not in (".h5", ".hdf5") or not path.is_file():
        return False
    # A broken file with such a name is worth reporting. Any other may be anything.
    named = "spikes" in path.stem.lower()
    return holds(path, lambda file: isinstance(file.get("spikes"), h5py.Group), if_broken=named)


def _companions(path: Path) -> list[Path]:
    nodes, run = _node_files(path), find_run(path)
    return [*nodes, *filter(Path.exists, map(_types_file, nodes)), *([run.config] if run else [])]


SONATA = Format("SONATA", 3, _recognises, read_sonata, _companions, is_incidental=_is_incidental)
