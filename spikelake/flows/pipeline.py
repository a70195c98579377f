"""`spikelake.toml`: the sources, labels, features and models that a lake should have."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from spikelake.errors import InputError, NotFoundError, SpikelakeError
from spikelake.featurestore.compute import Request, default_features, request
from spikelake.featurestore.user_features import load_modules
from spikelake.flows.document import locate, locate_or_address, read_document
from spikelake.models.jobs import find_job
from spikelake.sources.format import naming
from spikelake.sources.options import TABLES, IngestOptions
from spikelake.steps.step import Parameters, explain


def _locate(value: Any, info: ValidationInfo) -> Any:
    return locate(value, info.context["path"]) if isinstance(value, str) and info.context else value


Located = Annotated[Path, BeforeValidator(_locate)]


class Section(Parameters):
    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(str(NotFoundError("key", key, cls.model_fields)).rstrip("."))
        return values


class Source(Section, IngestOptions):
    path: Located

    @field_validator(*TABLES, mode="before")
    @classmethod
    def _located(cls, value: Any, info: ValidationInfo) -> Any:
        return _locate(value, info)

    @property
    def options(self) -> IngestOptions:
        return IngestOptions(**self.model_dump(exclude={"path"}))


class Labels(Section):
    file: Located | None = None
    sql: str | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.file is None) == (self.sql is None):
            raise ValueError("give either file or sql")
        return self


class Settings(Parameters):
    """A section whose other keys are the parameters of its feature or model."""

    model_config = ConfigDict(extra="allow")

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}


class PullSection(Settings):
    source: str
    origin: str | None = Field(None, alias="from")
    where: str | None = None

    @field_validator("origin")
    @classmethod
    def _filled(cls, value: str, info: ValidationInfo) -> str:
        return locate_or_address(value, info.context["path"]) if info.context else value


class FeatureSection(Settings):
    feature: str | None = None


class ModelSection(Settings):
    model: str | None = None
    labels: str | None = None
    where: str | None = None
    predict: str | None = None
    figures: Located | None = None
    use: bool = False
    scope: str | None = None


def _as_sections(value: Any) -> Any:
    return {name: {} for name in value} if isinstance(value, list) else value


class Pipeline(Section):
    """A pipeline file. Sections of labels, features and models are named by what they make."""

    lake: str | None = None
    schedule: str | None = None
    timezone: str = "UTC"
    settle: float = Field(60, ge=0)
    modules: list[Located] = Field(default_factory=list)
    pull: list[PullSection] = Field(default_factory=list)
    sources: list[Source] = Field(default_factory=list)
    labels: dict[str, Labels] = Field(default_factory=dict)
    features: Annotated[dict[str, FeatureSection], BeforeValidator(_as_sections)] | None = None
    models: Annotated[dict[str, ModelSection], BeforeValidator(_as_sections)] = Field(
        default_factory=dict
    )

    def feature_requests(self) -> list[Request]:
        """Return the declared features, or every built-in one if the file names none."""
        if self.features is None:
            return [request(name) for name in default_features()]
        return [
            request(own.feature or name, name, own.settings) for name, own in self.features.items()
        ]


def read_pipeline(path: Path) -> Pipeline:
    """Read a pipeline file and check all of it, so that a slip shows before any work."""
    with naming(path):
        try:
            pipeline = Pipeline.model_validate(read_document(path), context={"path": path})
            load_modules(pipeline.modules)
            pipeline.feature_requests()
            for name, section in pipeline.models.items():
                model = section.model or name
                find_job(model).step(model, section.settings)
        except ValidationError as error:
            raise InputError(explain(error)) from None
        except SpikelakeError as error:
            raise InputError(str(error)) from None
    return pipeline
