PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests start Python hundreds of times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest -q -n auto --dist worksteal

test-slow: $(VENV)/installed-slow
	GPUSYNC_SLOW=1 $(VENV)/slow/bin/pytest -q -n auto --dist worksteal

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/installed-test: $(VENV)/installed
	$(BIN)/pip install -q --no-compile -e ".[test]"
	touch $@

# torch brings its own release of Triton, so it has an environment to itself.
$(VENV)/installed-slow: pyproject.toml
	$(PYTHON) -m venv $(VENV)/slow
	$(VENV)/slow/bin/pip install -q --no-compile -e ".[test-slow]"
	touch $@
