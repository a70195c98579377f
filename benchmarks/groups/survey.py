"""`spikelake run`, from simulated NWB files of the Allen survey's size to cell types."""

from collections.abc import Iterator

import spikelake
from benchmarks.survey_lake import build, survey_folder
from benchmarks.timing import CORES, Row, duration, size_row


def run() -> Iterator[Row | str]:
    tenth, first, more, none = build().values()
    yield Row("50 sessions", "5 sessions", CORES, tenth.seconds, first.seconds, 1 / 12)
    yield size_row("Their peak memory", "5 sessions", tenth.peak_bytes, first.peak_bytes, 2)
    yield Row(
        "Again, with one new session", "The first run", CORES, first.seconds, more.seconds, 10
    )
    lake = spikelake.open(survey_folder() / "lake")
    [sizes] = lake.database().rows(
        "SELECT count(DISTINCT session_id), count(*), sum(n_spikes) FROM units"
    )
    yield f"\nWith nothing new, it takes {duration(none.seconds)}."
    yield "The whole lake has {} sessions, {:,} units and {:,} spikes.".format(*sizes)
