"""How a lake and a session look in a notebook."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

from spikelake.errors import LakeError, counted, some

if TYPE_CHECKING:
    from spikelake.lake import Lake
    from spikelake.session import Session

MOST_ROWS = 12


def lake_html(lake: "Lake") -> str:
    """List the data sets and the tables, reading no more than `sessions`."""
    try:
        version, database = lake.version, lake.database()
    except LakeError as error:  # The first write has yet to create it.
        return _card(f"Lake {lake.path}", [str(error)])
    datasets = database.rows("""
        SELECT dataset, modality, count(*), count(DISTINCT subject_id), sum(n_units)::BIGINT
        FROM sessions GROUP BY ALL ORDER BY ALL""")
    table = _table(["Data set", "Modality", "Sessions", "Subjects", "Units"], datasets)
    notes = [
        f"{counted(len(database.names), 'table')}: see .tables(), and .status() for what is stale."
    ]
    return _card(f"Lake {lake.path}, version {version}", notes, table)


def session_html(session: "Session") -> str:
    """Show a session's size, its first units, its stimuli and what was assumed."""
    known = [name for name in ("area", "layer", "quality") if name in session.units]
    facts = session.units[known].astype(object).fillna("").to_numpy().tolist()
    counts = (session.offsets[1:] - session.offsets[:-1]).tolist()
    seconds = session.trains.observed_time().round().astype(int).tolist()
    rows = zip(session.unit_names, facts, counts, seconds, strict=True)
    table = _table(
        ["Unit", *map(str.capitalize, known), "Spikes", "Observed (s)"],
        [(name, *own, count, time) for name, own, count, time in rows],
    )
    notes = [*session.notes]
    if len(session.trials):
        stimuli = session.trials["stimulus_name"].value_counts()
        notes.insert(0, f"Trials: {some(f'{name} ({count:,})' for name, count in stimuli.items())}")
    return _card(repr(session)[1:-1], notes, table)


def _card(title: str, notes: Iterable[str], table: str = "") -> str:
    lines = "".join(f"<div><small>{escape(note)}</small></div>" for note in notes)
    # The classes keep a notebook from typesetting a name that has dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>{table}{lines}</div>'


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        texts = (f"{cell:,}" if isinstance(cell, int) else escape(str(cell)) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"

    body = [line("td", row) for row in rows[:MOST_ROWS]]
    if len(rows) > MOST_ROWS:
        body.append(line("td", [f"and {len(rows) - MOST_ROWS:,} more"]))
    return f"<table><thead>{line('th', headings)}</thead><tbody>{''.join(body)}</tbody></table>"
