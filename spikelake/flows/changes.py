"""What differs between two versions of a lake."""

from collections.abc import Iterator

import pandas as pd

from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.sql import Database
from spikelake.catalog.storage import Storage
from spikelake.catalog.views import literal, quoted

COLUMNS = ["what", "name", "change", "id", "before", "after"]
# For each kind of row: the name that it falls under, its id, and the value that is compared.
COMPARED = {
    "session": "SELECT dataset, session_id, content_hash FROM sessions",
    "unit": "SELECT split_part(session_id, '/', 1), unit_id, n_spikes || ' spikes, ' || spike_hash[:8] FROM units",
    "subject": "SELECT dataset, session_id, subject_id FROM sessions",
    "label": "SELECT scheme, unit_id, label FROM labels",
    "prediction": "SELECT model, unit_id, label FROM predictions",
    "serving model": "SELECT scheme, scheme, model || ' where ' || scope FROM serving_models",
    **{name: f"SELECT '', unit_id, {name} FROM units" for name in ("area", "layer", "quality")},
}
# A new unit or session would otherwise be listed again for each fact about it.
ONLY_CHANGES = {"subject", "area", "layer", "quality"}
ROUNDING = 1e-9


def diff(storage: Storage, old: Snapshot, new: Snapshot) -> pd.DataFrame:
    """Return a row for each thing that was added, removed or changed."""
    before, after = Database(storage, old), Database(storage, new)
    parts = [
        _compare(before, after, what, query)
        for what, query in COMPARED.items()
        if _may_differ(query.rpartition(" FROM ")[2], old, new)
    ]
    parts += _features(before, after, old, new)
    parts.append(pd.DataFrame(_outputs(old, new), columns=COLUMNS))
    return pd.concat(parts, ignore_index=True).astype("str")


def summarise(changes: pd.DataFrame) -> pd.DataFrame:
    """Count the changes of each kind, with an example."""
    values = ": " + changes["before"].fillna("NULL") + " → " + changes["after"].fillna("NULL")
    examples = changes["id"] + values.where(changes["change"] == "changed", "")
    groups = changes.assign(example=examples).groupby(["what", "name", "change"], sort=False)
    return groups["example"].agg(count="size", example="first").reset_index()


def _may_differ(table: str, old: Snapshot, new: Snapshot) -> bool:
    """A stored table with the same files has the same rows. A view may depend on anything."""
    return table not in new.tables or old.tables.get(table) != new.tables[table]


def _with_earlier(before: Database, after: Database, query: str) -> None:
    with before.query(query) as rows:
        assert rows is not None
        after.connection.register("_earlier", rows.to_arrow_table())


def _compare(before: Database, after: Database, what: str, query: str) -> pd.DataFrame:
    _with_earlier(before, after, query)
    return after.frame(f"""
        SELECT {literal(what)} AS what, name,
               CASE WHEN a.id IS NULL THEN 'added' WHEN b.id IS NULL THEN 'removed' ELSE 'changed' END AS change,
               id, a.value AS before, b.value AS after
        FROM _earlier AS a(name, id, value)
        {"JOIN" if what in ONLY_CHANGES else "FULL JOIN"} ({query}) AS b(name, id, value) USING (name, id)
        WHERE a.value IS DISTINCT FROM b.value ORDER BY ALL""")


def _features(
    before: Database, after: Database, old: Snapshot, new: Snapshot
) -> Iterator[pd.DataFrame]:
    """Yield the values that moved, for the units that a feature table has in both versions."""
    moved = {
        output.slot.name
        for output in new.find("feature")
        if (earlier := old.get(output.slot)) and earlier.tables != output.tables
        if output.slot.name in output.tables and output.slot.name in earlier.tables
    }
    for table in sorted(moved):
        _with_earlier(before, after, f'FROM "{table}"')
        known = {row[0] for row in after.rows("DESCRIBE FROM _earlier")} - {"unit_id"}
        for column, kind, *_ in after.rows(f'DESCRIBE FROM "{table}"'):
            a, b = f"a.{quoted(column)}", f"b.{quoted(column)}"
            near = (
                f"abs(try_cast({a} AS DOUBLE) - {b}) <= {ROUNDING} * abs({b})"
                if kind == "DOUBLE"
                else "false"
            )
            if column in known:
                yield after.frame(f"""
                    SELECT 'feature' AS what, {literal(f"{table}.{column}")} AS name, 'changed' AS change,
                           unit_id AS id, {a}::VARCHAR AS before, {b}::VARCHAR AS after
                    FROM _earlier AS a JOIN "{table}" AS b USING (unit_id)
                    WHERE before IS DISTINCT FROM after AND NOT coalesce({near}, false) ORDER BY id""")


def _outputs(old: Snapshot, new: Snapshot) -> Iterator[tuple[str | None, ...]]:
    """List the features of each session, and the models, that came, went or were made again."""
    for kind, what in {"feature": "feature", "fit": "model"}.items():
        a, b = (
            {o.slot: o.key[:8] for o in snapshot.find(kind) if "skipped" not in o.info}
            for snapshot in (old, new)
        )
        for slot in sorted({*a, *b}):
            if a.get(slot) != b.get(slot):
                change = "added" if slot not in a else "removed" if slot not in b else "redone"
                yield (
                    what,
                    slot.name,
                    change,
                    slot.session_id or slot.name,
                    a.get(slot),
                    b.get(slot),
                )
