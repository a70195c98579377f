"""Running a script under AllenSDK's own Python, which `make parity` and `make bench` install."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
PYTHON = ROOT / ".venv-allensdk" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
SHARED = Path(os.environ.get("SPIKELAKE_TEST_DATA", ROOT.parent / "shared")).absolute()
BUCKET = SHARED / "samples/allen-bucket"
CACHE = BUCKET / "visual-coding-neuropixels/ecephys-cache"


def ask_allensdk(*arguments: object) -> str:
    """Run `read_with_allensdk.py` and return what it prints."""
    if not PYTHON.exists():
        raise SystemExit("AllenSDK is not installed. Run `make .venv-allensdk/installed`.")
    command = [PYTHON, Path(__file__).with_name("read_with_allensdk.py"), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
