# Each target does its own set-up, in a virtual environment beside this file.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements/pins.txt

.PHONY: demo test test-spark test-install lint docs bench lock

demo: $(VENV)/.core
	$(BIN)/hedgecast demo --html demo.html

test: lint
	$(BIN)/pytest -n 2 -m "not spark"

test-spark: $(VENV)/.spark
	$(BIN)/pytest -m spark

test-install: $(VENV)/.dev
	scripts/check_install.sh $(BIN)/python

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.spark
	$(BIN)/python scripts/make_reference.py

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ONLY)

lock: $(VENV)/.core
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml requirements/dev.in requirements/bench.in --output-file requirements/pins.txt

$(VENV)/.core: pyproject.toml requirements/pins.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.core requirements/dev.in
	$(INSTALL) --editable ".[sklearn,excel]" --requirement requirements/dev.in
	touch $@

$(VENV)/.spark: $(VENV)/.dev
	$(INSTALL) --editable ".[spark]"
	touch $@

$(VENV)/.bench: $(VENV)/.spark requirements/bench.in
	$(INSTALL) --requirement requirements/bench.in
	touch $@
