"""Where an example finds its data."""

import os
import sys
from pathlib import Path


def data_folder(name: str) -> Path:
    """Return the script's argument, or else the data set's folder among the test data."""
    tests = os.environ.get("SPIKELAKE_TEST_DATA", Path(__file__).resolve().parents[2] / "shared")
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(tests, "data", name)
    if not folder.is_dir():
        sys.exit(f"There is no folder {folder}. Give the folder of your copy as the argument.")
    return folder
