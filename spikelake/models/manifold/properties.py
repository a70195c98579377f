"""The properties of mapped units that statistics and figures read, as SQL."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import duckdb
import pandas as pd

from spikelake.catalog.snapshot import Snapshot
from spikelake.catalog.sql import Database, cause_of
from spikelake.catalog.views import literal
from spikelake.errors import InputError
from spikelake.featurestore.compute import request_for_model
from spikelake.featurestore.feature import find_feature
from spikelake.hashing import hash_values
from spikelake.models.manifold.parameters import ManifoldParameters
from spikelake.steps.step import Step

COMPUTED = ("tuning", "scene_ratio", "receptive_fields", "waveforms")
JOINED = (*COMPUTED, "responsiveness", "spike_stats")
COLUMNS = {
    "tuning": ("g_osi", "entropy_index", "pref_temporal_frequency", "pref_spatial_frequency"),
    "scene_ratio": ("mean_log_ratio", "max_log_ratio"),
    "receptive_fields": ("rf_x", "rf_y", "rf_area"),
    "waveforms": ("waveform_class",),
}
SCENE_COLUMNS = """
    units.area, units.layer, tuning.pref_spatial_frequency,
    scene_ratio.mean_scene_rate, scene_ratio.mean_grating_rate, scene_ratio.mean_log_ratio,
    scene_ratio.max_scene_rate, scene_ratio.max_grating_rate, scene_ratio.max_log_ratio"""
UNIT_COLUMNS = """
    mapped.manifold, mapped.unit_id, units.session_id, sessions.dataset, sessions.modality,
    mapped.neighbourhood, mapped.dc0, mapped.dc1, mapped.dc2, mapped.dc3, mapped.dc4, mapped.dc5"""
MOST_LAYERS = 8


@dataclass(frozen=True)
class Properties:
    """Frames with a row for each fitted unit on each manifold.

    `columns` and `groups` keep those that vary; a group is 1, 0 or NaN. `scenes` is empty where
    no session has natural scenes.
    """

    units: pd.DataFrame
    columns: pd.DataFrame
    groups: pd.DataFrame
    scenes: pd.DataFrame

    def key(self, p: ManifoldParameters) -> str:
        """Return the key of the statistics of these values."""
        frames = (self.units["unit_id"], self.columns, self.groups, self.scenes)
        texts = [frame.to_json(orient="split", double_precision=15) for frame in frames]
        return hash_values(texts, p.shuffles, p.permutations)


def feature_steps(p: ManifoldParameters) -> list[Step]:
    return [
        find_feature(name).step({"stimulus": p.stimulus} if name == "tuning" else {})
        for name in COMPUTED
    ]


def read_properties(database: Database, name: str, p: ManifoldParameters) -> Properties:
    joined, present = _joined(database.snapshot, name, p)

    def select(columns: str | None, setting: str = "") -> pd.DataFrame:
        return _select(database, columns, joined, setting) if columns else pd.DataFrame()

    # The user's come first, so that a table which they name is blamed on them.
    more, asked = select(p.columns, "columns"), select(p.groups, "groups")
    units = select(UNIT_COLUMNS)
    usual = [f"{table}.{own}" for table in COLUMNS if table in present for own in COLUMNS[table]]
    columns = select(
        ", ".join(["mapped.mean_rate", *usual, "units.area, units.layer, classes.cell_class"])
    )
    for group, members in asked.items():
        if not pd.api.types.is_bool_dtype(members):
            raise InputError(f"The group `{group}` is not true or false. Put values in columns.")
    groups = _usual_groups(columns)
    # Asking for a column that is measured anyway does no harm.
    more = more[[own for own in more if not (own in columns and more[own].equals(columns[own]))]]
    _refuse_clashes([*columns, *groups, *more, *asked])
    with_scenes = {"tuning", "scene_ratio"} <= present
    return Properties(
        units,
        _varying(pd.DataFrame({**columns, **more})),
        _varying(pd.DataFrame({**groups, **asked}, units.index).astype("Float64").astype(float)),
        select(SCENE_COLUMNS if with_scenes else None),
    )


def _joined(snapshot: Snapshot, name: str, p: ManifoldParameters) -> tuple[str, set[str]]:
    """Return what follows FROM, and the feature tables in it: the usual ones, and those named."""
    stored = {table for output in snapshot.find("feature") for table in output.tables}
    named = re.findall(r"\w+", f"{p.columns} {p.groups}".lower())
    tables = {table: table for table in (*JOINED, *named)}
    tables |= {step.name: request_for_model(snapshot, step).name for step in feature_steps(p)}
    tables = {alias: table for alias, table in tables.items() if table in stored}
    joins = (f'LEFT JOIN "{table}" AS "{alias}" USING (unit_id)' for alias, table in tables.items())
    text = f"""
        (FROM manifold_coordinates WHERE model = {literal(name)} AND NOT placed) AS mapped
        JOIN units USING (unit_id) JOIN sessions USING (session_id) {" ".join(joins)}
        LEFT JOIN (
            SELECT unit_id, label AS cell_class FROM cell_types WHERE scheme = 'cell_class'
        ) AS classes USING (unit_id)"""
    return text, set(tables)


def _select(database: Database, columns: str, joined: str, setting: str) -> pd.DataFrame:
    """Evaluate expressions, with one row for each unit on each manifold, in that order."""
    order = "mapped.manifold, mapped.unit_id"
    query = f"SELECT {order}, {columns}\nFROM {joined} ORDER BY {order}"
    try:
        if len(duckdb.extract_statements(query)) != 1:
            raise InputError("It must be a list of expressions.")
        with database.query(query) as result:
            assert result is not None
            names, frame = result.columns[2:], result.df()
        _refuse_clashes(names)
        [(expected,)] = database.rows(f"SELECT count(*) FROM {joined}")
        if len(frame) != expected or frame.iloc[:, :2].duplicated().any():
            raise InputError("Each expression, and each table named, must give one row a unit.")
        return frame.iloc[:, 2:].set_axis(names, axis=1)
    except (InputError, duckdb.Error) as error:
        cause = cause_of(error)
        raise InputError(f"Cannot read the {setting or 'columns'} `{columns}`. {cause}") from None


def _refuse_clashes(names: Iterable[Hashable]) -> None:
    """Columns and groups share one table, where a name is all that tells them apart."""
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"`{name}` names more than one column or group. Give yours another name with AS."
            )


def _usual_groups(columns: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the paper's groups: waveform classes, in each layer too, and extreme frequencies."""

    def among(column: str, *values: object) -> pd.Series:
        return columns[column].isin(values).astype("boolean").mask(columns[column].isna())

    groups = {}
    layers = sorted(columns["layer"].dropna().unique())[:MOST_LAYERS]
    if "waveform_class" in columns:
        for kind in ("broad", "narrow"):
            groups[kind] = among("waveform_class", kind)
            for layer in layers:
                groups[f"{kind}, layer {layer}"] = groups[kind] & among("layer", layer)
    if (preferred := columns.get("pref_spatial_frequency")) is not None and preferred.nunique() > 2:
        extreme = among("pref_spatial_frequency", preferred.min(), preferred.max())
        groups |= {"extreme frequency": extreme, "middle frequency": ~extreme}
    return groups


def _varying(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop constant columns, and make the others numbers (missing unless finite) or text."""
    plain = {}
    for name, values in frame.items():
        if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
            values = values.astype(float).mask(lambda own: own.abs() == float("inf"))
        else:
            values = values.astype(object).map(str, na_action="ignore").astype("str")
        if values.nunique() > 1:
            plain[name] = values
    return pd.DataFrame(plain, frame.index)
