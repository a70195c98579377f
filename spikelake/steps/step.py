"""A step is a name, a version and typed parameters. Its key says when its output is stale."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from spikelake.errors import InputError, NotFoundError
from spikelake.hashing import hash_values

Item = TypeVar("Item")
Model = TypeVar("Model", bound=BaseModel)


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return (
            json.loads(value)
            if value.startswith("[")
            else [part.strip() for part in value.split(",") if part.strip()]
        )
    return [value] if isinstance(value, int | float) else value


Several = Annotated[tuple[Item, ...], BeforeValidator(_as_list)]
"""A list of values, which a command line spells `a,b,c`."""


class Parameters(BaseModel):
    """The base of every step's parameters. A misspelt name is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def parse(kind: type[Model], values: Mapping[str, Any], owner: str) -> Model:
    """Validate parameters, naming `owner` and the choices if one is wrong."""
    for name in values:
        if name not in kind.model_fields:
            raise NotFoundError(f"{owner} parameter", name, kind.model_fields)
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{owner}: {explain(error)}") from None


def explain(error: ValidationError) -> str:
    """Put pydantic's findings in one line."""
    findings = (
        (".".join(map(str, finding["loc"])), finding["msg"].removeprefix("Value error, "))
        for finding in error.errors()
    )
    return "; ".join(f"{place}: {text}" if place else text for place, text in findings) + "."


@dataclass(frozen=True)
class Step:
    """What is computed, and how. The same step on the same inputs gives the same output."""

    name: str
    version: int | str
    parameters: Mapping[str, Any]

    def key(self, *inputs: object) -> str:
        """Return the key of this step's output for inputs with these keys."""
        return hash_values(self.name, self.version, self.parameters, inputs)

    @property
    def lineage(self) -> dict[str, Any]:
        """What an output records, so that it can be explained and made again."""
        return {"step": self.name, "step_version": self.version, "parameters": self.parameters}
