"""Encoding models as jobs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from spikelake.catalog.snapshot import Output
from spikelake.catalog.sql import Database
from spikelake.catalog.storage import Storage
from spikelake.catalog.tables import to_json, write_table
from spikelake.catalog.views import literal
from spikelake.errors import counted, some
from spikelake.models.encoding.parameters import SessionSettings
from spikelake.models.sessionwise import UnitJob

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from spikelake.models.encoding.estimator import Encoder

# The share of simulated bins at the cap from which a fit is said to run away.
RUNAWAY = 0.001


@dataclass(frozen=True, kw_only=True)
class EncodingJob(UnitJob):
    """`estimator` gives the class for some settings. It is not loaded until a unit is fitted."""

    family: ClassVar[str] = "encoding"
    version: int = 1
    parameters: type[SessionSettings]
    estimator: Callable[[Any], type["Encoder"]]

    def fit_session(
        self, storage: Storage, fit: Output, session: Output, unit_ids: list[str]
    ) -> dict[str, Any]:
        from spikelake.models.encoding.session_fit import fit_session

        settings = self.parameters(**fit.info["parameters"])
        return fit_session(storage, fit, session, unit_ids, self.estimator(settings), settings)

    def fit_tables(self, storage: Storage, name: str, info: Mapping[str, Any]) -> dict[str, Any]:
        row = {
            "model": name,
            "kind": info["step"],
            "units": info["where"],
            "parameters": to_json(info["parameters"]),
        }
        return {"encoding_models": write_table(storage, "encoding_models", row)}

    def bystanders(self, parameters: Mapping[str, Any]) -> str | None:
        """Quality is no part of a session's content, but it decides who is coupled to whom."""
        return "lower(quality) = 'noise'" if parameters.get("coupling") else None

    def outcome(self, database: Database, name: str) -> str:
        [(n_units, bits, repeat_bits)] = database.rows(f"""
            SELECT count(bits_per_spike), median(bits_per_spike), median(repeat_bits_per_spike)
            FROM encoding_scores WHERE model = {literal(name)}""")
        if not n_units:
            return "no unit has a score"
        return (
            f"fitted {counted(n_units, 'unit')}; {'median ' * (n_units > 1)}{bits:.3f} bits per spike "
            "on held-out time" + ("" if repeat_bits is None else f", {repeat_bits:.3f} on repeats")
        )

    def warnings(self, database: Database, name: str) -> list[str]:
        conditions = {
            "reason IS NOT NULL": "gives no score to {} ({}); see `reason` in encoding_scores",
            f"capped_fraction >= {RUNAWAY}": (
                "reaches max_rate when simulated for {} ({}); see `capped_fraction` in encoding_scores"
            ),
        }
        notes = []
        for condition, text in conditions.items():
            query = (
                f"SELECT unit_id FROM encoding_scores WHERE model = {literal(name)} AND {condition}"
            )
            if units := sorted(unit for (unit,) in database.rows(query)):
                notes.append(f"{name} {text.format(counted(len(units), 'unit'), some(units, 2))}")
        return notes

    def figures(self, database: Database, name: str) -> Iterator[tuple[str, "Figure"]]:
        from spikelake.models.encoding.figures import draw

        return draw(database, name)
