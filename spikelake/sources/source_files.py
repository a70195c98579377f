"""What a recording's files were when they were read, so that a later change can be noticed."""

import hashlib
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from spikelake.sources.format import naming

# A larger file is mostly raw voltage, which ingest never reads. The content hash covers the rest.
LARGEST_HASHED = 1_000_000_000
LONGEST_WAIT = 10


def describe_files(files: Iterable[Path]) -> dict[str, dict[str, Any]]:
    described = {}
    for path in files:
        with naming(path), path.open("rb") as file:
            stat = path.stat()
            small = stat.st_size <= LARGEST_HASHED
            checksum = hashlib.file_digest(file, "sha256").hexdigest() if small else None
        described[str(path)] = {
            "size": stat.st_size,
            "modified": stat.st_mtime_ns,
            "sha256": checksum,
        }
    return described


def has_changed(described: Mapping[str, Mapping[str, Any]]) -> bool:
    """Say whether any file that this computer can see has another size or time."""
    stats = ((Path(path).stat(), own) for path, own in described.items() if Path(path).exists())
    return any(
        (stat.st_size, stat.st_mtime_ns) != (own["size"], own["modified"]) for stat, own in stats
    )


def wait_until_quiet(files: Iterable[Path], seconds: float) -> set[Path]:
    """Wait until no file has changed for `seconds`. Return those still changing after ten times that.

    Watching them is safer than trusting their times, which come from another computer's clock.
    """
    moving = {path: _mark(path) for path in files}
    for _ in range(LONGEST_WAIT):
        if not moving:
            break
        time.sleep(seconds)
        moving = {path: now for path, mark in moving.items() if (now := _mark(path)) != mark}
    return set(moving)


def _mark(path: Path) -> tuple[int, int] | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns
