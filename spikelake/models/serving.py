"""Which model fills `cell_types` for each scheme, and for which units."""

from typing import TYPE_CHECKING

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.views import literal, serving
from spikelake.errors import InputError, counted, some
from spikelake.hashing import hash_values
from spikelake.models.inputs import within
from spikelake.report import Report

if TYPE_CHECKING:
    import pandas as pd

CELL_CLASSES = frozenset({"E", "PV", "SST", "VIP"})


def use(catalog: Catalog, name: str, *, scope: str | None = None) -> Report:
    """Make a fitted model serve its scheme, within `scope` or else its training data sets."""
    scope = (scope or "").strip() or None

    def change(draft: Draft) -> Output:
        fit = draft.fit(name)
        if "lacks" not in fit.info:
            raise InputError(f"{name} is a {fit.info['step']} model, which gives no cell types.")
        if scope is None and _needs_scope(fit):
            raise InputError(_lacking(fit))
        if scope is not None:
            Database(catalog.storage, draft.base).units(scope, "unit_id")
        draft.put(_choice(fit, scope))
        Database(catalog.storage, draft).rows("FROM cell_types LIMIT 0")  # A scope may not read it.
        return fit

    fit = catalog.commit("use", {"model": name, "scope": scope}, change)
    scope = scope or fit.info["scope"]
    notes = _gaps(Database(catalog.storage, catalog.snapshot()), fit, scope)
    return Report([f"{name} serves {fit.info['scheme']} where {scope}"], notes)


def _gaps(database: Database, fit: Output, scope: str) -> list[str]:
    """Count the units in a serving model's scope that `cell_types` still lacks, and say why."""
    name, modality = fit.slot.name, fit.info["modality"]
    if database.units(scope, "unit_id").empty:  # No error: a pipeline's data may be yet to come.
        return [f"{name} serves nothing yet. {database.no_unit_meets(scope)}"]
    typed = f"SELECT unit_id FROM cell_types WHERE scheme = {literal(fit.info['scheme'])}"
    units = database.units(scope, "unit_id, modality", among=f"unit_id NOT IN ({typed})")
    unusable = [
        u for own in database.snapshot.find("predictions", name) for u in own.info["unusable"]
    ]
    judged = units["modality"][~units["unit_id"].isin(unusable)] == modality
    causes = {
        f"run `spikelake predict {name}`": judged.sum(),
        f"it judges only {modality}": (~judged).sum(),
    }
    return [
        f"{name} has no prediction for {counted(count, 'unit')} in its scope: {cause}"
        for cause, count in causes.items()
        if count
    ]


def settle_serving(draft: Draft) -> None:
    """Drop a choice that a refit has undone, and give each scheme its first eligible fit."""
    for choice in list(draft.find("serving")):
        fit = draft.fit(choice.info["model"])
        unfit = _needs_scope(fit) and choice.info["scope"] is None
        # A scope was chosen knowing what the model lacked then.
        unfit = unfit or not set(fit.info["lacks"]) <= set(choice.info["lacks"])
        if unfit or fit.info["scheme"] != choice.slot.name:
            draft.remove(choice.slot)
    for fit in list(draft.find("fit")):
        eligible = "lacks" in fit.info and not _needs_scope(fit)
        if eligible and not draft.get(Slot("serving", fit.info["scheme"])):
            draft.put(_choice(fit, None))


def serving_note(snapshot: Snapshot, name: str) -> list[str]:
    """Explain why a new fit's predictions are not in `cell_types`, if they are not."""
    fit = snapshot.fit(name)
    if "lacks" not in fit.info:
        return []
    choice = snapshot.get(Slot("serving", fit.info["scheme"]))
    if choice and choice.info["model"] == name:
        return []
    if _needs_scope(fit) or not choice:
        return [_lacking(fit)]
    return [f"cell_types still uses {choice.info['model']}; `spikelake use {name}` changes that"]


def scope_note(database: Database, name: str, units: "pd.DataFrame") -> list[str]:
    """Count the newly predicted units that a serving model's scope keeps out of `cell_types`."""
    for _, model, scope in serving(database.snapshot):
        if model == name:
            inside = database.units(scope, "unit_id", among=within(units["session_id"]))
            if outside := (~units["unit_id"].isin(inside["unit_id"])).sum():
                return [
                    f"cell_types leaves out {counted(outside, 'prediction')} beyond the scope "
                    f"`{scope}`; `spikelake use {name} --scope SQL` widens it"
                ]
    return []


def _choice(fit: Output, scope: str | None) -> Output:
    info = {"model": fit.slot.name, "scope": scope, "lacks": fit.info["lacks"]}
    return Output(Slot("serving", fit.info["scheme"]), hash_values(info), info=info)


def _needs_scope(fit: Output) -> bool:
    return bool(fit.info["lacks"] or fit.info.get("imported"))


def _lacking(fit: Output) -> str:
    name, reason = fit.slot.name, "was trained in another lake"
    if fit.info["lacks"]:
        reason = (
            f"has never seen {some(fit.info['lacks'])}, and would give such units another label"
        )
    return (
        f"{name} {reason}. It fills cell_types only where you say: "
        f"`spikelake use {name} --scope SQL`."
    )
