"""The text of a pipeline file and the paths in it. Quick commands read this much, and no more."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from spikelake.errors import InputError
from spikelake.sources.format import naming

PIPELINE_FILE = "spikelake.toml"
VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def read_document(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"this is not valid TOML in UTF-8: {error}.") from None


def locate(text: str, pipeline: Path) -> Path:
    """Fill in variables, and read the path from the pipeline's folder."""
    # Whoever sets a variable means it from where they stand.
    leading = VARIABLE.match(text)
    folder = Path.cwd() if leading and os.environ.get(leading[1]) else pipeline.absolute().parent
    return folder / Path(_fill(text)).expanduser()


def locate_or_address(text: str, pipeline: Path) -> str:
    """Like `locate`, but leave a URL, or nothing, as it is."""
    filled = _fill(text)
    return filled if "://" in filled or not filled else str(locate(text, pipeline))


def _fill(text: str) -> str:
    """Replace `${NAME}` and `${NAME:-default}` from the environment."""

    def value(match: re.Match[str]) -> str:
        found = os.environ.get(match[1]) or match[2]
        if found is None:
            raise InputError(f"set the environment variable {match[1]}")
        return found

    return VARIABLE.sub(value, text)


def default_lake(*pipelines: Path) -> str:
    """Return the lake that the environment names, else a pipeline file, else `./lake`."""
    if named := os.environ.get("SPIKELAKE_LAKE"):
        return named
    for path in filter(Path.is_file, (*pipelines, Path(PIPELINE_FILE))):
        with naming(path):
            if lake := read_document(path).get("lake"):
                return locate_or_address(str(lake), path)
    return "lake"


def load_pipeline_modules() -> None:
    """Define the user's own features, if `./spikelake.toml` names files that have some."""
    if not (path := Path(PIPELINE_FILE)).is_file():
        return
    with naming(path):
        modules = [locate(str(name), path) for name in read_document(path).get("modules", [])]
    if modules:
        from spikelake.featurestore.user_features import load_modules

        load_modules(modules)
