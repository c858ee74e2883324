PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo test test-clients check docs benchmarks pins

run: .venv/.runtime  ## Serve. Flags go in ARGS, as in: make run ARGS="--budget 8000"
	$(BIN)/foldline serve $(ARGS)

demo: .venv/.runtime
	@$(BIN)/foldline demo $(ARGS)

test: .venv/.development
	$(BIN)/pytest -q -n auto --maxprocesses 4 $(ARGS)

test-clients: .venv/.development .venv-clients/.installed  ## The agent frameworks, whose pins clash with ours.
	$(BIN)/pytest -q -n auto --maxprocesses 4 tests/clients $(ARGS)

check: .venv/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

docs: .venv/.development  ## Writes the settings and command references from the code.
	$(BIN)/python scripts/reference.py

benchmarks: .venv/.development  ## Peers go in ARGS: see docs/benchmarks.md.
	$(BIN)/python -m benchmarks $(ARGS)

pins:  ## Needs uv. ARGS=--upgrade moves to the latest versions.
	uv pip compile $(PIN) pyproject.toml -o requirements.txt
	uv pip compile $(PIN) pyproject.toml --extra dev -c requirements.txt -o requirements-dev.txt
	uv pip compile $(PIN) tests/clients/requirements.in -o tests/clients/requirements.txt

PIN = --quiet --universal --python-version 3.11 --no-header --no-annotate $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r requirements.txt -e .
	touch $@

.venv/.development: requirements-dev.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r requirements-dev.txt -e .
	touch $@ .venv/.runtime

.venv-clients/.installed: tests/clients/requirements.txt
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@
