"""The labelled units that a classifier learns from, and their rows."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from spikelake.catalog.snapshot import Output
from spikelake.catalog.sql import Database
from spikelake.catalog.views import literal
from spikelake.errors import InputError, NotFoundError, some
from spikelake.featurestore.feature import find_feature
from spikelake.models.celltype.inputs import UNIT_COLUMNS, Inputs, stack
from spikelake.models.celltype.job import find_classifier, step_of, stimuli_of
from spikelake.models.celltype.scoring.evaluation import Sample
from spikelake.report import Report
from spikelake.steps.step import Step


@dataclass(frozen=True)
class Training:
    """What a fit would train on at one version of the lake."""

    database: Database
    step: Step
    scheme: str
    where: str | None

    @cached_property
    def known(self) -> pd.DataFrame:
        return self._labels(self.scheme)

    @cached_property
    def units(self) -> pd.DataFrame:
        among = f"unit_id IN (SELECT unit_id FROM labels WHERE scheme = {literal(self.scheme)})"
        labelled = self.database.units(self.where, UNIT_COLUMNS, among=among).merge(self.known)
        return labelled.sort_values(["session_id", "unit_id"], ignore_index=True)

    @cached_property
    def merged(self) -> dict[str, str]:
        """The class of the `merge` scheme that each of the finer classes belongs to."""
        if (scheme := self.step.parameters["merge"]) is None:
            return {}
        coarse = self._labels(choose_scheme(self.database, scheme)).set_index("unit_id")["label"]
        found = self.units["unit_id"].map(coarse).groupby(self.units["label"])
        if unclear := [label for label, count in found.nunique().items() if count != 1]:
            raise InputError(
                f"Cannot merge {self.scheme} into {scheme}: the units of {some(unclear)} do not "
                "have exactly one class there. Label them alike, or leave them out with --where."
            )
        return found.first().to_dict()

    @cached_property
    def key(self) -> str:
        sessions = [
            self.database.snapshot.session(name) for name in self.units["session_id"].unique()
        ]
        steps = find_classifier(self.step.name).feature_steps(self.step.parameters, None).values()
        keys = [session.key for session in sessions]
        if any(find_feature(step.name).reads_population for step in steps):
            keys += [session.info["population"] for session in sessions]
        rows, features = self.units.to_json(orient="values"), [step.key(keys) for step in steps]
        return self.step.key(self.scheme, self.where, rows, features, self.merged)

    def check(self, units: pd.DataFrame) -> None:
        if units["label"].nunique() < 2:
            among = f" among the units that meet `{self.where}`" if self.where else ""
            if stimuli := list(filter(None, stimuli_of(self.step, testing=True))):
                among = f" during {' and '.join(stimuli)}{among}"
            found = some(units["label"].unique()) or "none"
            raise InputError(
                f"A classifier needs two classes of {self.scheme} with spikes{among}, but "
                f"found {found}. Add labels, or widen --where."
            )
        if units["modality"].nunique() > 1:
            raise InputError(
                f"The labelled units mix {some(units['modality'].unique())}, which one model cannot "
                "compare. Choose one with --where \"modality = '...'\"."
            )

    def sample(self, inputs: Inputs, report: Report) -> Sample:
        """Read the labelled units that the classifier can use."""
        if any(session_id not in inputs for session_id in self.units["session_id"]):
            raise InputError(f"Labelled units lack their features. {report.failures[0]}")
        parts = [inputs.read(own, testing=True) for _, own in self.units.groupby("session_id")]
        units = pd.concat([units for units, _ in parts], ignore_index=True)
        self.check(units)
        rows = stack([rows for _, rows in parts if len(rows)])
        return Sample(units, rows, inputs.stimuli, inputs.n_trained, self.merged)

    def _labels(self, scheme: str) -> pd.DataFrame:
        query = f"SELECT unit_id, label FROM labels WHERE scheme = {literal(scheme)}"
        return self.database.frame(query)


def is_stale(database: Database, fit: Output) -> bool:
    """Say whether a fit's sessions, labels or code have changed since it was made."""
    if fit.info.get("imported"):
        return False
    training = Training(database, step_of(fit.info), fit.info["scheme"], fit.info["where"])
    return training.key != fit.key


def choose_scheme(database: Database, scheme: str | None) -> str:
    schemes = [name for (name,) in database.rows("SELECT DISTINCT scheme FROM labels")]
    if not schemes:
        raise InputError("The lake has no labels to learn from. Add some with `spikelake label`.")
    if scheme is None and len(schemes) > 1 and "cell_class" not in schemes:
        raise InputError(f"Choose a scheme with --labels: {some(sorted(schemes), 20)}.")
    scheme = scheme or (schemes[0] if len(schemes) == 1 else "cell_class")
    if scheme not in schemes:
        raise NotFoundError("label scheme", scheme, schemes)
    return scheme
