# Each target sets up what it needs. Only Python 3.11+ and make must be there.
PYTHON ?= python3
VENV ?= .venv
# The pinned set is that of Python 3.11; newer Pythons take the newest releases.
PINS ?= $(shell $(PYTHON) -c "import sys; print('-c constraints.txt' * (sys.version_info < (3, 12)))")
BIN := $(VENV)/bin

# Reinstalling rebuilds the link tree, which would erase a cache kept beside the source.
export NUMBA_CACHE_DIR ?= $(CURDIR)/.cache/numba

# Tests start many processes, each of which would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint benchmarks pictures slurm-check install pins

demo: install
	$(BIN)/embercube demo

test: install
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo --cache-dir .cache/imports

benchmarks: install
	$(BIN)/python -m benchmarks $(ARGS)

pictures: install
	rm -rf .cache/pictures
	$(BIN)/embercube demo --out .cache/pictures/simulated-demo
	$(BIN)/python -m tests.support.tutorials .cache/pictures

slurm-check: install
	tests/slurm/run $(abspath $(BIN))/python

install: $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python $(PINS) --editable '.[dev]'

pins: install
	$(BIN)/uv pip freeze --quiet --python $(BIN)/python --exclude-editable | grep -Ev '^(pip|setuptools|uv)==' > constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
