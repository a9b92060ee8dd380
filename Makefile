PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile -c constraints.txt --editable

# pip compiles no bytecode, since most is never imported, so Python must keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo figure test lint pytest test-lowest benchmark

demo: $(VENV)/.installed
	$(BIN)/dspark-sim run v4-flash

# The README quotes the numbers that this prints.
figure: demo
	cp results/v4-flash/frontier.png docs/frontier.png

test: $(VENV)/.installed-dev
	@$(MAKE) --jobs 2 --no-print-directory lint pytest

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -rfEs --durations 10

# With the lowest version that pyproject.toml allows of each dependency. TESTS picks a part.
test-lowest: LOWEST := $(VENV)-lowest
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	grep -oE '"[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/python -m pip install --quiet --no-compile -c $(LOWEST)/lowest.txt \
		--editable '.[dask]' hypothesis pytest
	$(LOWEST)/bin/python -m pytest -rfE $(TESTS)

benchmark: $(VENV)/.installed
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/scale.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev,dask,torch]'
	touch $@ $(VENV)/.installed
