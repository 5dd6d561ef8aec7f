# Each target makes .venv and installs what it needs there. Python 3.11 or later is all it takes.
PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint docs

demo: .venv/has-mailnb
	$(BIN)/mailnb demo

test: .venv/has-test
	$(BIN)/pytest $(PYTEST_FLAGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m mailnb.cli.manual --check docs

# Rewrites the pages that are generated from the code.
docs: .venv/has-mailnb
	$(BIN)/python -m mailnb.cli.manual docs

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mailnb needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/has-mailnb: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/has-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[test]'
	@touch $@

# mypy reads the types of the optional dependencies too.
.venv/has-lint: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[lint,chinese,postgresql]'
	@touch $@
