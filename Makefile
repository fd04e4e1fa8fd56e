# Each target sets up .venv first. Choose the interpreter with, for example, `make test PYTHON=python3.12`.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin
INSTALL ?= $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
PRODUCT := .venv/installed
TOOLS := .venv/installed-dev

# Modules are compiled at their first import. Without bytecode, every process would compile them again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long lint docs benchmark

demo: $(PRODUCT)
	$(BIN)/keyspaces-migrate demo $(ARGS)

# More processes than cores, because many tests wait for a rate limit or an expiry. A file stays in one process, so that
# its nodes start only once.
PYTEST := $(BIN)/pytest -n 5 --dist loadfile --no-loadscope-reorder

test: $(TOOLS)
	$(PYTEST) $(ARGS)

test-long: $(TOOLS)
	$(PYTEST) -m long $(ARGS)

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(PRODUCT)
	$(BIN)/python -m tests.cli.reference
	$(BIN)/python -m tests.keyspaces.rules.generate

benchmark: $(TOOLS)
	$(INSTALL) --editable '.[benchmark]'
	$(BIN)/python -m benchmarks $(ARGS)

$(PRODUCT): pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(TOOLS): pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	touch $@ $(PRODUCT)

$(BIN)/pip:
	$(if $(PYTHON),,$(error Python 3.11, 3.12 or 3.13 is needed, and none was found))
	$(PYTHON) -m venv --clear .venv
