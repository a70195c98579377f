"""Classifiers as model jobs."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Output, Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.views import literal, units_where
from spikelake.errors import SpikelakeError, counted
from spikelake.models.celltype.fit import fit
from spikelake.models.celltype.kinds import find_kind
from spikelake.models.celltype.labelled import is_stale
from spikelake.models.celltype.predict import is_due, predict
from spikelake.steps.step import Step

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["describe", "figures", "fit", "predict", "step"]


def step(model: str, settings: Mapping[str, Any]) -> Step:
    return find_kind(model).step(settings)


def describe(database: Database, snapshot: Snapshot, fit: Output) -> tuple[bool, str]:
    name, scheme = fit.slot.name, fit.info["scheme"]
    choice = snapshot.get(Slot("serving", scheme))
    serves = choice is not None and choice.info["model"] == name
    parts = [f"{'serves' if serves else 'predicts'} {scheme}"]
    [(score, level)] = database.rows(
        f"SELECT balanced_accuracy, split_by FROM models WHERE model = {literal(name)}"
    )
    parts.append(f"balanced accuracy {score:.3f} by {level}" if level else "unscored")
    try:
        outdated = is_stale(database, snapshot, fit)
        wanted = f"({fit.info['scope']}) AND ({fit.info['where'] or 'true'}\n)"
        sessions = database.rows(units_where(wanted, "DISTINCT session_id"))
    except SpikelakeError:  # Its condition reads a table that has since gone.
        outdated, sessions = True, []
    due = sum(is_due(snapshot, fit, session) for (session,) in sessions)
    if outdated:
        parts.append("its sessions, labels or code have changed: fit it again")
    elif due:
        parts.append(f"{counted(due, 'session')} to predict")
    return outdated or due > 0, "; ".join(parts)


def figures(catalog: Catalog, name: str) -> Iterator[tuple[str, "Figure"]]:
    from matplotlib.figure import Figure

    from spikelake.plots.celltype import calibration, confusion, titled

    snapshot = catalog.snapshot()
    database = Database(catalog.storage, snapshot)
    for title, draw in (("confusion", confusion), ("calibration", calibration)):
        if len(table := database.frame(f"FROM model_{title} WHERE model = {literal(name)}")):
            figure = Figure(layout="constrained")
            draw(table, ax=figure.subplots())
            figure.suptitle(titled(name, snapshot.fit(name).info["modality"]))
            yield title, figure
