"""Which sessions of a population fit are stale, and which features it reads."""

from dataclasses import dataclass
from functools import cache, cached_property

from spikelake.catalog.snapshot import Output, Slot
from spikelake.catalog.sql import Database
from spikelake.errors import SpikelakeError
from spikelake.featurestore.feature import find_feature
from spikelake.hashing import hash_values
from spikelake.models.inputs import NOT_NOISE, BySession, by_session
from spikelake.models.population.parameters import PcaParameters
from spikelake.steps.step import Step

FAMILY = "population"
TENSOR_BIN_SIZE = 0.05


@dataclass(frozen=True)
class Plan:
    """A fit at one version of the lake. A session that `predict` gave it was `added`."""

    database: Database
    fit: Output

    def slot(self, session_id: str) -> Slot:
        return Slot(FAMILY, self.fit.slot.name, session_id)

    def key(self, session_id: str, unit_ids: list[str]) -> str:
        return hash_values(self.fit.key, self.database.snapshot.session(session_id).key, unit_ids)

    def holds(self, session_id: str, unit_ids: list[str]) -> bool:
        return self.database.snapshot.holds(self.slot(session_id), self.key(session_id, unit_ids))

    def populations(self, where: str | None) -> BySession:
        if not (found := by_session(self.database, where or NOT_NOISE)):
            raise self.database.no_unit_meets(where or NOT_NOISE)
        return found

    @cached_property
    def done(self) -> dict[str, Output]:
        outputs = self.database.snapshot.find(FAMILY, self.fit.slot.name)
        return {output.slot.session_id: output for output in outputs}

    @cached_property
    def stale(self) -> BySession:
        return {s: unit_ids for s, unit_ids in self._own.items() if not self.holds(s, unit_ids)}

    @cached_property
    def unwanted(self) -> list[Output]:
        """The results of sessions that have ceased to meet the fit's condition."""
        return [own for s, own in self.done.items() if s not in self._own and not own.info["added"]]

    @cached_property
    def outdated(self) -> BySession:
        """The added sessions whose condition now gives other units, or none."""

        @cache
        def chosen(where: str | None) -> BySession | None:
            try:
                return by_session(self.database, where or NOT_NOISE)
            except SpikelakeError:  # It reads a table that has gone, so nothing can be judged.
                return None

        now = {
            session_id: populations.get(session_id, [])
            for session_id, output in self.done.items()
            if output.info["added"]
            and (populations := chosen(output.info.get("where"))) is not None
        }
        return {s: unit_ids for s, unit_ids in now.items() if not self.holds(s, unit_ids)}

    @cached_property
    def _own(self) -> BySession:
        return self.populations(self.fit.info["where"])


def feature_steps(p: PcaParameters) -> list[Step]:
    steps = []
    window = {
        "stimulus": p.stimulus,
        "align": p.align,
        "start": p.trial_start,
        "stop": p.trial_stop,
    }
    if p.averages_trials:
        steps.append(
            find_feature("psth").step({**window, "by": p.by, "bin_size": p.trial_bin_size})
        )
    if p.tensor_rank:
        bin_size = p.trial_bin_size or TENSOR_BIN_SIZE
        steps.append(find_feature("trial_counts").step({**window, "bin_size": bin_size}))
    return steps
