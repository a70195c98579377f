# AllenSDK pins a NumPy that Zarr 3 cannot use, so it has an environment of its own.
# Those pins have wheels up to Python 3.11.
ALLENSDK_PYTHON ?= python3.11
ALLENSDK_BIN := $(subst .venv,.venv-allensdk,$(BIN))

.PHONY: parity

parity: .venv/installed-dev .venv-allensdk/installed
	$(BIN)/pytest parity/test_allensdk.py $(PYTEST_OPTIONS)

bench: .venv-allensdk/installed

.venv-allensdk/installed: parity/requirements.txt
	$(ALLENSDK_PYTHON) -m venv .venv-allensdk
	$(ALLENSDK_BIN)/python -m pip install --quiet --requirement parity/requirements.txt
	touch $@
