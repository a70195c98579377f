"""Taking things out of a lake: on request, or because their files are damaged."""

from collections.abc import Sequence

from spikelake.catalog import verification
from spikelake.catalog.labels import withdraw_labels
from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Draft, Output, Slot, Snapshot
from spikelake.catalog.sql import Database
from spikelake.errors import InputError, NotFoundError, counted, some
from spikelake.models.serving import settle_serving
from spikelake.report import Report


def remove(catalog: Catalog, names: Sequence[str], where: str | None = None) -> Report:
    """Remove sessions, data sets, features, models or label schemes, with all that needs them.

    `where` chooses sessions, all of whose units must meet it. Earlier versions keep everything.
    """
    if where is not None and not where.strip():  # Such as a shell variable that is not set.
        raise InputError("--where is empty. Give a condition, such as \"dataset = 'old'\".")
    if not names and where is None:
        raise InputError("Name what to remove, or choose sessions with --where.")

    def change(draft: Draft) -> str:
        known = _removable(draft)
        chosen = [_find(known, name) for name in names]
        if where is not None:
            sessions = _sessions_where(Database(catalog.storage, draft.base), where)
            chosen += [f"session:{name}" for name in sessions]
        for name in chosen:
            for slot in known[name]:
                draft.remove(slot)
        withdraw_labels(catalog.storage, draft)
        _mend_serving(draft)
        return f"removed {some(chosen, 10)}; `spikelake restore {draft.base.version}` undoes this"

    return Report([catalog.commit("remove", {"names": list(names), "where": where}, change)])


def verify(catalog: Catalog, at: int | str | None, *, repair: bool) -> Report:
    report, damaged, bad_index = verification.verify(catalog, at)
    if not repair or not report.failures:
        return report

    def change(draft: Draft) -> None:
        verification.withdraw(draft, damaged)
        if bad_index:  # A new version makes those who have the lake open leave the old index.
            draft.put(Output(Slot("index"), str(draft.version)))
        _mend_serving(draft)

    if bad_index:
        verification.clear_checkpoints(catalog)
        catalog = Catalog(catalog.storage.root)
    catalog.commit("verify", {"repair": True}, change)
    catalog.checkpoint(catalog.snapshot())
    done = f"withdrew {counted(len(damaged), 'damaged output')}" + (
        ", and rebuilt the index" if bad_index else ""
    )
    return Report([*report.results, done], notes=report.failures)


def _sessions_where(database: Database, where: str) -> list[str]:
    whole = "count(*) OVER (PARTITION BY session_id) = n_units AS whole"
    units = database.units(where, f"session_id, {whole}")
    if units.empty:
        raise database.no_unit_meets(where)
    if partly := sorted(set(units["session_id"][~units["whole"]])):
        raise InputError(
            f"Only some units of {some(partly)} meet `{where}`, and a session is removed whole. "
            "Name the sessions, or leave those units out of your queries."
        )
    return sorted(set(units["session_id"]))


def _removable(snapshot: Snapshot) -> dict[str, list[Slot]]:
    known: dict[str, list[Slot]] = {}
    for slot, output in snapshot.outputs.items():
        names = {
            "session": [f"session:{slot.session_id}", f"dataset:{output.info.get('dataset')}"],
            "dataset": [f"dataset:{slot.name}"],
            "feature": [f"feature:{slot.name}"],
            "fit": [f"model:{slot.name}"],
            "labels": [f"labels:{output.info.get('scheme')}"],
        }
        for name in names.get(slot.kind, ()):
            known.setdefault(name, []).append(slot)
    return known


def _find(known: dict[str, list[Slot]], name: str) -> str:
    matches = [name] if name in known else [key for key in known if key.partition(":")[2] == name]
    if not matches:
        choices = {key.partition(":")[2] for key in known}
        raise NotFoundError("session, data set, feature, model or scheme", name, choices)
    if len(matches) > 1:
        raise InputError(f"{name!r} names several things. Say which: {some(matches)}.")
    return matches[0]


def _mend_serving(draft: Draft) -> None:
    for choice in list(draft.find("serving")):
        if not draft.get(Slot("fit", choice.info["model"])):
            draft.remove(choice.slot)
    settle_serving(draft)
