"""The classifiers that a job can fit, and what each reads from the feature store."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Any, get_type_hints

import numpy as np
from pydantic import Field, NonNegativeInt, create_model

from spikelake.catalog.arrays import open_group
from spikelake.catalog.snapshot import Output
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import read_table
from spikelake.errors import NotFoundError
from spikelake.featurestore.binning import MISSING
from spikelake.featurestore.feature import find_feature
from spikelake.models.celltype.estimator import Classifier
from spikelake.models.celltype.logreg import Logreg
from spikelake.models.celltype.lolcat import Lolcat
from spikelake.models.celltype.splits import Level
from spikelake.steps.step import Parameters, Step, parse

Reader = Callable[[Storage, Sequence[Output], Sequence[str]], np.ndarray]
"""Gives a row for each of the named units of one session, from its feature outputs."""


class JobParameters(Parameters):
    """How a classifier is scored. The estimator's own parameters are added to these."""

    splits: Annotated[int, Field(ge=1, le=1000)] | None = None
    split_by: Level | None = None
    random_state: NonNegativeInt = 0


@dataclass(frozen=True)
class Kind:
    """A classifier as a job. Raise `version` when the same inputs would give another fit."""

    name: str
    version: int
    estimator: type[Classifier]
    features: tuple[str, ...]
    read: Reader

    @cached_property
    def _own_parameters(self) -> dict[str, Any]:
        hints = get_type_hints(self.estimator, include_extras=True)
        own = fields(self.estimator)
        return {field.name: (hints[field.name], field.default) for field in own}

    def step(self, settings: Mapping[str, Any]) -> Step:
        model = create_model(self.name, __base__=JobParameters, **self._own_parameters)
        parameters = parse(model, settings, self.name)
        return Step(self.name, self.version, parameters.model_dump(mode="json"))

    def feature_steps(self) -> list[Step]:
        return [find_feature(name).step() for name in self.features]

    def build(self, parameters: Mapping[str, Any], member: int) -> Classifier:
        own = {name: parameters[name] for name in self._own_parameters}
        if "random_state" in own:
            own["random_state"] += member
        return self.estimator(**own)


def stack(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Join sessions' rows, marking as missing the snippets that shorter sessions lack."""
    if len(parts) == 1:
        return parts[0]
    shape = np.max([part.shape[1:] for part in parts], axis=0)
    joined = np.full((sum(map(len, parts)), *shape), MISSING, parts[0].dtype)
    start = 0
    for part in parts:
        joined[start : start + len(part), : part.shape[1]] = part
        start += len(part)
    return joined


def usable(rows: np.ndarray) -> np.ndarray:
    """Say which units give a classifier anything to go on: at least one interval."""
    if rows.ndim == 3:
        return rows.max(axis=(1, 2), initial=MISSING) > 0
    return ~np.isnan(rows[:, 0])


def _statistics(storage: Storage, outputs: Sequence[Output], unit_ids: Sequence[str]) -> np.ndarray:
    columns = []
    for output in outputs:
        table = read_table(storage, output.tables[output.slot.name]).to_pandas(use_threads=False)
        # The paper's rate is the inverse mean interval, which is the next column.
        table = table.drop(columns="firing_rate", errors="ignore").set_index("unit_id")
        columns.append(table.loc[list(unit_ids)].to_numpy(dtype=float))
    return np.hstack(columns)


def _histograms(storage: Storage, outputs: Sequence[Output], unit_ids: Sequence[str]) -> np.ndarray:
    [output] = outputs
    if not output.arrays:
        return np.empty((len(unit_ids), 0, 0), np.int16)
    group: Any = open_group(storage, output.arrays[""])
    positions = {unit_id: row for row, unit_id in enumerate(group["unit"][:])}
    return group[output.slot.name].oindex[[positions[unit_id] for unit_id in unit_ids]]


KINDS = {
    kind.name: kind
    for kind in (
        Kind("logreg", 1, Logreg, ("spike_stats", "band_power"), _statistics),
        Kind("lolcat", 1, Lolcat, ("iei_histograms",), _histograms),
    )
}


def find_kind(name: str) -> Kind:
    if name not in KINDS:
        raise NotFoundError("model", name, KINDS)
    return KINDS[name]
