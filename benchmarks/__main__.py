"""Runs the groups named on the command line, or all, and prints a table of ratios."""

import importlib
import logging
import os
import pkgutil
import platform
import sys

import benchmarks.groups
from benchmarks.timing import HEADER, heading


def main() -> None:
    logging.getLogger("spikelake").setLevel(logging.ERROR)
    known = [module.name for module in pkgutil.iter_modules(benchmarks.groups.__path__)]
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"No group {', '.join(unknown)}. Choices: {', '.join(known)}.")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in sys.argv[1:] or known:
        group = importlib.import_module(f"benchmarks.groups.{name}")
        print(f"\n{name}: {group.__doc__}\n")
        print(heading(*getattr(group, "HEADER", HEADER)))
        for row in group.run():
            print(row, flush=True)


if __name__ == "__main__":
    main()
