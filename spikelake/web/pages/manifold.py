"""A manifold in any column's colours, with a link over each unit."""

from typing import Annotated, Any

from matplotlib.figure import Figure
from pydantic import BaseModel, Field

from spikelake.catalog.views import literal, quoted
from spikelake.errors import NotFoundError
from spikelake.flows.contents import column_meanings
from spikelake.plots.manifold import coloured
from spikelake.web.edition import Edition, kept
from spikelake.web.pages.units import schemes
from spikelake.web.rendering import easel, png

INCHES = (8.0, 5.6)
AXES = [f"dc{index}" for index in range(6)]
NOT_COLOURS = {"unit_id", "model", "manifold", "spike_hash", "content_hash", "source_uri"}
Axis = Annotated[str, Field(pattern=r"^dc[0-5]$")]


class Choice(BaseModel, frozen=True):
    """A model page's query string."""

    name: str
    manifold: str = ""
    colour: str = "manifold_coordinates.mean_rate"
    x: Axis = "dc0"
    y: Axis = "dc1"


@kept
def clickable_map(edition: Edition, choice: Choice) -> dict[str, Any] | None:
    """Return the picture, each unit's place on it in hundredths of an inch, and the choices."""
    own = f"model = {literal(choice.name)}"
    manifolds = edition.read(f"SELECT manifold FROM manifolds WHERE {own} ORDER BY 1").firsts
    if not manifolds:
        return None
    manifold, colours = choice.manifold or manifolds[0], _colours(edition, own)
    if manifold not in manifolds:
        raise NotFoundError("manifold", manifold, manifolds)
    if choice.colour not in colours:
        raise NotFoundError("column", choice.colour, colours)
    units = edition.cursor().frame(f"""
        SELECT unit_id, {choice.x} AS x, {choice.y} AS y, colour FROM manifold_coordinates
        LEFT JOIN ({colours[choice.colour]}) USING (unit_id)
        WHERE {own} AND manifold = {literal(manifold)} ORDER BY unit_id""")
    units = units.fillna({"x": 0, "y": 0})  # A small graph has fewer than six coordinates.
    with easel():
        figure = Figure(INCHES, dpi=100, layout="constrained")
        ax = figure.subplots()
        coloured(units, units["colour"].rename(choice.colour), ax=ax, view=("x", "y"))
        ax.set(xlabel=f"Diffusion coordinate {choice.x}", ylabel=f"Diffusion coordinate {choice.y}")
        ax.set_title(_title(edition, choice.colour), parse_math=False)
        picture = png(figure)
        places = ax.transData.transform(units[["x", "y"]].to_numpy())
    width, height = (round(100 * side) for side in INCHES)
    values = units["colour"].astype(object).where(units["colour"].notna(), None)
    return {
        "choice": choice,
        "manifold": manifold,
        "manifolds": manifolds,
        "colours": list(colours),
        "axes": AXES,
        "picture": picture,
        "size": (width, height),
        "points": [
            (unit_id, round(x, 1), round(height - y, 1), value)
            for unit_id, (x, y), value in zip(
                units["unit_id"], places.tolist(), values, strict=True
            )
        ],
    }


def _title(edition: Edition, colour: str) -> str:
    table, _, column = colour.partition(".")
    declared = column_meanings(edition.snapshot, table).get(column)
    return f"{column} ({declared.unit})" if declared and declared.unit else column


@kept
def _colours(edition: Edition, own: str) -> dict[str, str]:
    """Return a query of `unit_id` and `colour` for each column that has one value a unit."""
    sources = {
        "manifold_coordinates": f"manifold_coordinates WHERE {own}",
        "units": "units",
        "sessions": "(SELECT unit_id, session_id FROM units) JOIN sessions USING (session_id)",
        **{name: quoted(name) for name in edition.feature_tables},
    }
    colours = {
        f"cell_types.{scheme}": "SELECT unit_id, label AS colour FROM cell_types "
        f"WHERE scheme = {literal(scheme)}"
        for scheme in schemes(edition)
    }
    for table, source in sources.items():
        for column, kind, *_ in edition.read(f"DESCRIBE FROM {quoted(table)}").rows:
            if column not in NOT_COLOURS and kind.isalpha() and kind != "JSON":
                query = f"SELECT unit_id, {quoted(column)} AS colour FROM {source}"
                colours[f"{table}.{column}"] = query
    for key, numeric in edition.read(f"""
        SELECT key, bool_and(type IN ('BIGINT', 'UBIGINT', 'DOUBLE', 'NULL'))
        FROM (FROM units SEMI JOIN (FROM manifold_coordinates WHERE {own}) USING (unit_id)),
             json_each(extra)
        GROUP BY key ORDER BY key""").rows:
        pointer = literal("/" + key.replace("~", "~0").replace("/", "~1"))
        value = f"TRY_CAST(extra->>{pointer} AS {'DOUBLE' if numeric else 'VARCHAR'})"
        colours[f"extra.{key}"] = f"SELECT unit_id, {value} AS colour FROM units"
    return colours
