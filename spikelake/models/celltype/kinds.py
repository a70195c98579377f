"""The classifiers that a job can fit, with their parameters and the features that they need."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Any, Literal, get_type_hints

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, create_model, field_validator

from spikelake.errors import NotFoundError
from spikelake.featurestore.context import check_expression
from spikelake.featurestore.feature import find_feature
from spikelake.models.celltype import Celltype, Logreg, Lolcat, Mlp, readers
from spikelake.models.celltype.estimators.base import Classifier
from spikelake.models.celltype.estimators.presets import PRESETS
from spikelake.models.celltype.scoring.splits import Level
from spikelake.steps.step import Parameters, Several, Step, parse

Family = Literal["spikes", "population", "responses", "waveform"]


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


class LolcatParameters(JobParameters):
    preset: str | None = None


class CelltypeParameters(JobParameters):
    inputs: Several[Family] = ("spikes", "population", "responses", "waveform")


@dataclass(frozen=True)
class Kind:
    """A classifier as a job. Raise `version` when the same inputs would give another fit."""

    name: str
    version: int
    estimator: type[Classifier]
    features: Callable[[Mapping[str, Any]], readers.Wanted]
    read: Callable[[readers.Stored], np.ndarray]
    parameters: type[JobParameters] = JobParameters

    @cached_property
    def _own_parameters(self) -> dict[str, Any]:
        hints = get_type_hints(self.estimator, include_extras=True)
        own = fields(self.estimator)
        return {field.name: (hints[field.name], field.default) for field in own}

    def step(self, settings: Mapping[str, Any]) -> Step:
        model = create_model(self.name, __base__=self.parameters, **self._own_parameters)
        if "preset" in model.model_fields and (preset := settings.get("preset")):
            if preset not in PRESETS:
                raise NotFoundError("preset", preset, PRESETS)
            settings = {**PRESETS[preset], **settings}
        parameters = parse(model, settings, self.name)
        return Step(self.name, self.version, parameters.model_dump(mode="json"))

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
        own = {name: parameters[name] for name in self._own_parameters}
        if "random_state" in own:
            own["random_state"] += member
        return self.estimator(**own)

    def __reduce__(self) -> tuple[Any, ...]:
        return find_kind, (self.name,)


KINDS = {
    kind.name: kind
    for kind in (
        Kind("logreg", 1, Logreg, readers.statistics_features, readers.statistics),
        Kind("mlp", 1, Mlp, readers.histogram_features, readers.histogram),
        Kind("lolcat", 1, Lolcat, readers.snippet_features, readers.snippets, LolcatParameters),
        Kind(
            "celltype",
            1,
            Celltype,
            readers.descriptor_features,
            readers.described,
            CelltypeParameters,
        ),
    )
}


def find_kind(name: str) -> Kind:
    if name not in KINDS:
        raise NotFoundError("model", name, KINDS)
    return KINDS[name]


def step_of(info: Mapping[str, Any]) -> Step:
    """Return a stored fit's step, with today's defaults for any parameter added since."""
    return find_kind(info["step"]).step(info["parameters"])


def stimuli_of(step: Step, *, testing: bool = False) -> list[str | None]:
    """List the stimuli that a step trains on, then those only tested. None is all the time."""
    trained = step.parameters["stimulus"] or [None]
    return list(dict.fromkeys([*trained, *(step.parameters["test_stimulus"] if testing else [])]))
