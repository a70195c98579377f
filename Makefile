PYTHON ?= python3
ifeq ($(OS),Windows_NT)
BIN := .venv/Scripts
else
BIN := .venv/bin
endif

.PHONY: demo test lint format docs bench

demo: .venv/installed
	$(BIN)/spikelake demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(PYTEST_OPTIONS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed-dev
	$(BIN)/ruff check --fix --exit-zero .
	$(BIN)/ruff format .

docs: .venv/installed
	$(BIN)/python docs/reference.py

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ONLY)

include parity.mk

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch .venv/installed $@
