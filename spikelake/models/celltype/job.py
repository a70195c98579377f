"""A classifier as a model job: its estimator, its parameters and the features that it reads."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, get_type_hints

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, create_model, field_validator

from spikelake.catalog.log import Catalog
from spikelake.catalog.snapshot import Output, Slot
from spikelake.catalog.sql import Database
from spikelake.catalog.views import literal
from spikelake.errors import NotFoundError, SpikelakeError, counted
from spikelake.featurestore.context import check_expression
from spikelake.featurestore.feature import find_feature
from spikelake.models.celltype import readers
from spikelake.models.celltype.estimators.base import Classifier
from spikelake.models.celltype.scoring.splits import Level
from spikelake.models.inputs import within
from spikelake.models.jobs import Job, find_job, model_names
from spikelake.report import Report
from spikelake.steps.step import Parameters, Several, Step, parse

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tables = dict[str, dict[str, Any]]
"""The columns of some tables."""


class JobParameters(Parameters):
    """What a classifier reads and how it is scored. The estimator's own are added to these."""

    splits: Annotated[int, Field(ge=1, le=1000)] | None = None
    split_by: Level | None = None
    permutations: Annotated[int, Field(ge=0, le=10_000)] = 0
    merge: str | None = None
    inclusion: Literal["all", "paper"] = "all"
    stimulus: Several[str] = ()
    test_stimulus: Several[str] = ()
    trials: str | None = None
    bridge: NonNegativeFloat = 1.5
    snippets: Literal["consecutive", "trials"] = "consecutive"
    random_state: NonNegativeInt = 0

    _one_expression = field_validator("trials")(check_expression)


@dataclass(frozen=True, kw_only=True)
class ClassifierJob(Job):
    """Gives an estimator its folds, card, predictions and serving.

    Attributes
    ----------
    estimator
        A dataclass, whose fields join `parameters`.
    features
        For some parameters, the features to compute, by the names under which `read` asks.
    read
        Makes a row for each unit. One that starts with NaN is left out.
    presets
        The settings that each value of a parameter `preset` stands for.
    details
        Gives more tables for some units' rows, from the first fitted estimator.
    """

    family: ClassVar[str] = "celltype"
    estimator: type[Classifier]
    features: Callable[[Mapping[str, Any]], readers.Wanted]
    read: Callable[[readers.Stored], np.ndarray]
    parameters: type[JobParameters] = JobParameters
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    details: Callable[[Any, np.ndarray, readers.Stored], Tables] | None = None

    def step(self, model: str, settings: Mapping[str, Any]) -> Step:
        if self.presets and (preset := settings.get("preset")):
            if preset not in self.presets:
                raise NotFoundError("preset", preset, self.presets)
            settings = {**self.presets[preset], **settings}
        parameters = parse(self._all_parameters, settings, model)
        return Step(model, self.version, parameters.model_dump(mode="json"))

    def fit(
        self, catalog: Catalog, step: Step, *, name: str, labels: str | None, where: str | None
    ) -> Report:
        from spikelake.models.celltype.fit import fit

        return fit(catalog, step, name=name, labels=labels, where=where)

    def predict(self, catalog: Catalog, name: str, *, where: str | None) -> Report:
        from spikelake.models.celltype.predict import predict

        return predict(catalog, name, where=where)

    def describe(self, database: Database, fit: Output) -> tuple[bool, str]:
        from spikelake.models.celltype.labelled import is_stale
        from spikelake.models.celltype.predict import is_due, score_of

        snapshot, name, scheme = database.snapshot, fit.slot.name, fit.info["scheme"]
        choice = snapshot.get(Slot("serving", scheme))
        serves = choice is not None and choice.info["model"] == name
        parts = [f"{'serves' if serves else 'predicts'} {scheme}"]
        parts.append(score_of(database, name))
        try:
            outdated = is_stale(database, fit)
            sessions = database.rows(f"SELECT session_id FROM sessions WHERE {fit.info['scope']}")
            due = [session for (session,) in sessions if is_due(snapshot, fit, session)]
            if due:
                chosen = "DISTINCT ON (session_id) session_id"
                due = list(
                    database.units(fit.info["where"], chosen, among=within(due))["session_id"]
                )
        except SpikelakeError:  # Its condition reads a table that has since gone.
            outdated, due = True, []
        if outdated:
            parts.append("its sessions, labels or code have changed: fit it again")
        elif due:
            parts.append(f"{counted(len(due), 'session')} to predict")
        return outdated or bool(due), "; ".join(parts)

    def figures(self, database: Database, name: str) -> Iterator[tuple[str, "Figure"]]:
        from spikelake.plots.celltype import calibration, confusion
        from spikelake.plots.style import titled

        simulated = database.snapshot.fit(name).info["modality"] == "simulation"
        for title, draw in (("confusion", confusion), ("calibration", calibration)):
            if len(table := database.frame(f"FROM model_{title} WHERE model = {literal(name)}")):
                figure = titled(name, 6.4, 4.8, simulated=simulated)
                draw(table, ax=figure.subplots())
                yield title, figure

    def feature_steps(self, parameters: Mapping[str, Any], stimulus: str | None) -> dict[str, Step]:
        """Return what the classifier reads of one stimulus, or else of the whole recording."""
        context = {"stimulus": stimulus, "trials": parameters["trials"]}
        if any(context.values()):
            context["bridge"] = parameters["bridge"]
        wanted = {**self.features(parameters), **readers.inclusion_features(parameters)}
        return {
            name: find_feature(feature).step({**context, **settings})
            for name, (feature, settings) in wanted.items()
        }

    def feature_versions(self, parameters: Mapping[str, Any]) -> list[int | str]:
        return [step.version for step in self.feature_steps(parameters, None).values()]

    def build(self, parameters: Mapping[str, Any], member: int) -> Classifier:
        own = {item.name: parameters[item.name] for item in fields(self.estimator)}
        if "random_state" in own:
            own["random_state"] += member
        return self.estimator(**own)

    @cached_property
    def _all_parameters(self) -> type[JobParameters]:
        hints = get_type_hints(self.estimator, include_extras=True)
        own: Any = {item.name: (hints[item.name], item.default) for item in fields(self.estimator)}
        return create_model(self.estimator.__name__, __base__=self.parameters, **own)


def classifiers() -> list[str]:
    return [name for name in model_names() if isinstance(find_job(name), ClassifierJob)]


def find_classifier(name: str) -> ClassifierJob:
    if name in model_names() and isinstance(job := find_job(name), ClassifierJob):
        return job
    raise NotFoundError("classifier", name, classifiers())


def step_of(info: Mapping[str, Any]) -> Step:
    """Return a stored fit's step, with today's defaults for any parameter added since."""
    return find_classifier(info["step"]).step(info["step"], info["parameters"])


def stimuli_of(step: Step, *, testing: bool = False) -> list[str | None]:
    """List the stimuli that a step trains on, then those only tested. None is all the time."""
    trained = step.parameters["stimulus"] or [None]
    return list(dict.fromkeys([*trained, *(step.parameters["test_stimulus"] if testing else [])]))
