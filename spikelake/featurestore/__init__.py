"""Per-unit features: one module a family, and the step that keeps them up to date."""

import importlib
import pkgutil

# Importing a family registers its features, so a new file here needs no list. These two hold
# none, and would load Zarr for commands that only ask what is stale.
for module in pkgutil.iter_modules(__path__):
    if module.name not in ("retrieval", "storing"):
        importlib.import_module(f"{__name__}.{module.name}")
