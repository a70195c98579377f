"""The one hash behind checksums, content identity and step keys."""

import hashlib
import json
from typing import Any


def hash_bytes(buffer: Any) -> str:
    """Return the first 128 bits of the SHA-256 of a contiguous buffer, in hex."""
    return hashlib.sha256(buffer).hexdigest()[:32]


def hash_values(*values: object) -> str:
    """Hash JSON values, whatever the order of their keys."""
    return hash_bytes(json.dumps(values, sort_keys=True).encode())
