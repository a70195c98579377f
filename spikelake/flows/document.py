"""The text of a pipeline file and the paths in it. Quick commands read this much, and no more."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from spikelake.errors import InputError
from spikelake.sources.format import naming

VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def read_document(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"this is not valid TOML in UTF-8: {error}.") from None


def locate(text: str, pipeline: Path) -> Path:
    """Fill in `${NAME}` or `${NAME:-default}`, and read the path from the pipeline's folder."""

    def fill(match: re.Match[str]) -> str:
        if given := os.environ.get(match[1]):
            # Whoever sets a variable means it from where they stand.
            return str(Path(given).expanduser().absolute()) if match.start() == 0 else given
        if match[2] is None:
            raise InputError(f"set the environment variable {match[1]}")
        return match[2]

    return pipeline.absolute().parent / Path(VARIABLE.sub(fill, text)).expanduser()


def lake_of(pipeline: Path) -> Path | None:
    with naming(pipeline):
        named = read_document(pipeline).get("lake")
        return locate(str(named), pipeline) if named else None
