"""Known cell types, from a file, a query or a DataFrame.

A label is tied to the hash of its unit's spikes, so it never moves to a re-curated unit.
"""

import dataclasses
import re
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from spikelake.catalog.log import Catalog, author
from spikelake.catalog.snapshot import Draft, Output, Slot
from spikelake.catalog.sql import Database
from spikelake.catalog.tables import read_table, write_table
from spikelake.catalog.views import literal
from spikelake.errors import InputError, SpikelakeError, counted, some
from spikelake.hashing import hash_values
from spikelake.report import Report
from spikelake.sources.format import naming
from spikelake.sources.spike_table import UNIT
from spikelake.sources.tabular import Sheet, as_sheet, read_sheet

COLUMNS = {**UNIT, "label": ["cell_type", "cell_class", "class", "type"]}
DETAILS: dict[str, list[str]] = {"evidence": [], "author": [], "session_id": ["session"]}
# Above a source's own labels, and below every command's, whose precedence is 1 + its version.
PIPELINE_LABELS = 1
CELL_CLASS_SYNONYMS = {
    **dict.fromkeys(["e", "exc", "excitatory", "pyr", "pyramidal"], "E"),
    **dict.fromkeys(["pv", "pvalb", "parvalbumin"], "PV"),
    **dict.fromkeys(["sst", "som", "somatostatin"], "SST"),
    **dict.fromkeys(["vip"], "VIP"),
}

Table: TypeAlias = str | PathLike[str] | pd.DataFrame


def label(
    catalog: Catalog,
    scheme: str,
    table: Table | None = None,
    *,
    sql: str | None = None,
    replace: bool = False,
) -> Report:
    """Give labels that win over all earlier ones. `replace` also withdraws the earlier ones."""

    def change(draft: Draft) -> Report:
        database, report = Database(catalog.storage, draft.base), Report()
        rows = _read(database, scheme, table, sql, report)
        known = database.frame(
            f"SELECT unit_id, label, evidence FROM labels WHERE scheme = {literal(scheme)}"
        )
        if replace:
            for output in list(draft.find("labels")):
                if output.info["scheme"] == scheme:
                    draft.remove(output.slot)
        if replace or len(rows.merge(known)) < len(rows):
            slot = Slot("labels", f"{scheme}@{draft.version}")
            draft.put(_output(catalog, slot, scheme, rows, 1 + draft.version))
        both = rows.merge(known, on="unit_id", suffixes=("", "_before"))
        if corrected := both["unit_id"][both["label"] != both["label_before"]].tolist():
            report.notes.append(f"corrected {counted(len(corrected), 'label')}: {some(corrected)}")
        report.results.append(_summary(scheme, rows))
        return report

    return catalog.commit("label", {"scheme": scheme, "replace": replace}, change)


def declare_labels(
    catalog: Catalog, pipeline: Path, scheme: str, file: Path | None, sql: str | None
) -> Report:
    """Make a pipeline's labels in a scheme be those of its file or query."""
    name, place = f"{scheme}@{pipeline.name}", str(pipeline.resolve())

    def change(draft: Draft) -> Report:
        report, first = Report(), None
        earlier = {
            output.slot: read_table(catalog.storage, output.tables["label_records"]).to_pandas()
            for output in _maybe_given_by(draft, name, place)
        }
        if earlier and (sql is None or _names_units(Database(catalog.storage, draft.base), sql)):
            # A row that nobody has touched still speaks of the spikes that it first met.
            first = pd.concat(earlier).drop_duplicates(["unit_id", "label"])
        rows = _read(Database(catalog.storage, draft.base), scheme, file, sql, report, first)
        own = (
            slot
            for slot, before in earlier.items()
            if _place(draft.get(slot)) == place or len(before.merge(rows["unit_id"]))
        )
        slot = next(own, Slot("labels", f"{name}#{draft.version}"))
        output = _output(catalog, slot, scheme, rows, PIPELINE_LABELS, draft.get(slot))
        fresh = draft.holds(*output.as_need)
        report.results.append(_summary(scheme, rows) + (", up to date" if fresh else ""))
        if not fresh:
            draft.put(dataclasses.replace(output, info={**output.info, "pipeline": place}))
        return report

    return catalog.commit("label", {"scheme": scheme}, change)


def _maybe_given_by(draft: Draft, name: str, place: str) -> list[Output]:
    """Find a pipeline's labels, though projects that share a lake name their files alike.

    Labels from a place that is not there may be its own, from before a move or another computer.
    """
    named = [o for o in draft.find("labels") if re.sub(r"#\d+$", "", o.slot.name) == name]
    own = [output for output in named if _place(output) == place]
    return own or [output for output in named if not Path(_place(output)).is_file()]


def _place(output: Output | None) -> str:
    return output.info.get("pipeline", "") if output else ""


def _names_units(database: Database, sql: str) -> bool:
    """Say whether a query picks units by id, or from a file, instead of by what they are now."""
    if re.search(
        r"\b(values|source_unit_id|unit_index|labels\w*|label_records|cell_types)\b|'[^']*/[^']*/[^']*'",
        sql,
        re.I,
    ):
        return True
    try:
        database.lock_down(sql)
        database.rows(f"DESCRIBE {sql}")
    except SpikelakeError:
        return True
    return False


def _read(
    database: Database,
    scheme: str,
    table: Table | None,
    sql: str | None,
    report: Report,
    first: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Return valid rows of `unit_id`, `label`, `evidence`, `author`, `origin` and `spike_hash`."""
    if (table is None) == (sql is None) or not scheme.strip():
        raise InputError("Name a scheme, and give its labels as either a file or --sql.")
    if sql is not None:
        table, kind, origin = database.frame(sql), "query", sql
    elif isinstance(table, pd.DataFrame):
        kind = origin = "table"
    else:
        kind, origin = "file", str(Path(str(table)).resolve())
    source = table if kind == "file" else f"The {kind}"
    with naming(source):
        if isinstance(table, pd.DataFrame):
            sheet = as_sheet(table.set_axis(range(1, len(table) + 1)), COLUMNS, DETAILS)
        else:
            sheet = read_sheet(Path(origin), COLUMNS, DETAILS)
        unit_ids, hashes = _find_units(database, sheet)
        rows = _tidy(sheet, unit_ids, scheme, kind, report).assign(origin=origin)

    rows["spike_hash"] = rows["unit_id"].map(hashes)
    if first is not None:
        earlier = rows[["unit_id", "label"]].merge(first, how="left").set_axis(rows.index)
        rows["spike_hash"] = earlier["spike_hash"].fillna(rows["spike_hash"])
    unknown = rows[rows["spike_hash"].isna()]
    if len(unknown):
        examples = database.rows("SELECT unit_id FROM units LIMIT 1")
        example = "".join(f" An id looks like {unit_id!r}." for (unit_id,) in examples)
        listed = some(f"{unit_id!r} (row {row})" for row, unit_id in unknown["unit_id"].items())
        message = f"{source}: the lake has no unit {listed}.{example}"
        if len(unknown) == len(rows):
            raise InputError(message)
        report.failures.append(message)
    return rows.drop(index=unknown.index).sort_values("unit_id")


def _find_units(database: Database, sheet: Sheet) -> tuple[pd.Series, pd.Series]:
    """Return each row's unit id, and by id the spike hashes of those that the lake has.

    A source's own ids are completed from a session_id column or the lake's only session.
    """
    given, sessions = sheet.text("unit_id").fillna(""), database.snapshot.session_ids()
    if "session_id" in sheet.cells:
        whole = sheet.text("session_id") + "/" + given
    else:
        whole = sessions[0] + "/" + given if len(sessions) == 1 else given
    database.connection.register("_named", pd.concat([given, whole]).to_frame("unit_id"))
    found = database.frame("SELECT unit_id, spike_hash FROM units SEMI JOIN _named USING (unit_id)")
    hashes = found.astype("str").set_index("unit_id")["spike_hash"]
    return given.mask(whole.map(hashes).notna(), whole), hashes


def _tidy(
    sheet: Sheet, unit_ids: pd.Series, scheme: str, evidence: str, report: Report
) -> pd.DataFrame:
    rows = pd.DataFrame({"unit_id": unit_ids, "label": sheet.text("label")})
    for name, usual in {"evidence": evidence, "author": author()}.items():
        rows[name] = sheet.text(name).fillna(usual) if name in sheet.cells else usual
    if blank := int(rows["label"].isna().sum()):
        report.notes.append(f"skipped {counted(blank, 'row')} with an empty label")
    rows = rows.dropna(subset="label")
    if (guessed := rows["evidence"] == "prediction").any():
        report.notes.append(
            f"skipped {counted(int(guessed.sum()), 'row')} whose evidence is a prediction"
        )
        rows = rows[~guessed]
    if scheme == "cell_class":
        rows = _standard_classes(rows, report)
    if rows.empty:
        raise InputError(" ".join(["there are no labels in it.", *report.notes]))
    words = rows["label"].drop_duplicates()
    if len(alike := words[words.str.casefold().duplicated(keep=False)]):
        report.notes.append(
            f"kept as different classes, though only their case differs: {some(alike)}"
        )
    rows = rows.drop_duplicates(["unit_id", "label"])
    torn = rows[rows.duplicated("unit_id", keep=False)]
    if len(torn):
        first = torn[torn["unit_id"].isin(torn["unit_id"].iloc[:1])]
        claims = " and ".join(f"{name!r} in row {row}" for row, name in first["label"].items())
        raise InputError(f"{first['unit_id'].iloc[0]} is {claims}. Give each unit one label.")
    return rows


def _standard_classes(rows: pd.DataFrame, report: Report) -> pd.DataFrame:
    standard = rows["label"].str.lower().str.removesuffix("+").map(CELL_CLASS_SYNONYMS)
    known = standard.notna()
    words = standard[known].set_axis(rows["label"][known]).groupby(level=0).first()
    if mapped := [f"{word} as {name}" for word, name in words.items() if word != name]:
        report.notes.append(f"read {some(mapped, 12)}")
    if not known.all():
        report.notes.append(
            f"skipped {some(rows['label'][~known].unique())} (rows {some(rows.index[~known])}): "
            "cell_class has only E, PV, SST and VIP, so give others a scheme of their own"
        )
    return rows.assign(label=standard)[known]


def _output(
    catalog: Catalog,
    slot: Slot,
    scheme: str,
    rows: pd.DataFrame,
    precedence: int,
    current: Output | None = None,
) -> Output:
    columns = {**rows, "scheme": scheme, "precedence": precedence}
    kept = current.tables["label_records"] if current else None
    record = write_table(catalog.storage, "label_records", columns, kept)
    info = {"scheme": scheme, "origin": rows["origin"].iloc[0]}
    return Output(
        slot,
        hash_values(rows.drop(columns="author").to_numpy().tolist()),
        {"label_records": record},
        info=info,
    )


def _summary(scheme: str, rows: pd.DataFrame) -> str:
    classes = some((f"{count:,} {name}" for name, count in rows["label"].value_counts().items()), 8)
    return f"{scheme}: {counted(len(rows), 'label')} ({classes})"
