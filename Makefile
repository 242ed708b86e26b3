# Each target does its own set-up, in a virtual environment beside this file.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Pip does not compile whole packages, so Python must keep the bytecode of the modules that are used.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint requirements/pins.txt
# With one thread each, LightGBM and BLAS do not spin on the core that the other worker needs.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo test test-slow test-postgres test-spark test-site test-install test-lowest lint docs docs-update bench mutate lock

demo: $(VENV)/.core
	$(BIN)/hedgecast demo --html demo.html

test: lint
	$(PYTEST) -m "not spark and not postgres and not slow and not site"

test-slow: $(VENV)/.dev
	$(PYTEST) -m "slow and not postgres and not spark" tests

# The tests start a server of their own, in a scratch folder.
test-postgres: $(VENV)/.dev
	scripts/install_postgres.sh $(VENV)/postgres
	PATH="$(abspath $(VENV))/postgres/bin:$$PATH" $(PYTEST) -m postgres tests

# The jobs are too short to repay Java's optimising compiler.
test-spark: $(VENV)/.spark
	JAVA_TOOL_OPTIONS="-XX:TieredStopAtLevel=1" $(BIN)/pytest -m spark tests

test-site: docs $(VENV)/.spark
	$(BIN)/pytest -m site tests/test_site.py

test-install: $(VENV)/.dev
	scripts/check_install.sh $(BIN)/python

# The oldest versions that pyproject.toml allows, in an environment of their own.
test-lowest: $(VENV)/.core
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)-lowest
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --resolution lowest-direct --only-binary :all: \
		--extra sklearn --extra boost --extra excel --extra postgres pyproject.toml --output-file $(VENV)-lowest/floors.txt
	$(BIN)/uv pip install --quiet --python $(VENV)-lowest --constraint $(VENV)-lowest/floors.txt \
		--editable ".[sklearn,boost,excel,postgres]" --requirement requirements/dev.in
	$(VENV)-lowest/bin/pytest -n 2 -m "not spark and not postgres and not slow and not site" --ignore tests/test_docs.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/zensical build --strict --clean

docs-update: $(VENV)/.dev
	$(BIN)/python scripts/update_docs.py

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ONLY)

mutate: $(VENV)/.bench
	$(BIN)/python scripts/mutate.py $(ONLY)

lock: $(VENV)/.core
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml requirements/dev.in requirements/docs.in requirements/bench.in --output-file requirements/pins.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml requirements/pins.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml requirements/pins.txt requirements/dev.in | $(BIN)/python
	$(INSTALL) --editable ".[sklearn,boost,excel,postgres]" --requirement requirements/dev.in
	touch $(VENV)/.core $@

$(VENV)/.docs: $(VENV)/.core requirements/docs.in
	$(INSTALL) --requirement requirements/docs.in
	touch $@

$(VENV)/.spark: $(VENV)/.dev
	$(INSTALL) --editable ".[spark]"
	touch $@

$(VENV)/.bench: $(VENV)/.spark requirements/bench.in
	$(INSTALL) --requirement requirements/bench.in
	$(INSTALL) --no-deps mcgrad==0.1.5  # What is compared needs none of its gigabytes of optional tools.
	touch $@
