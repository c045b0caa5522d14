PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# The tests start Python hundreds of times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint clang

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: lint clang
	$(BIN)/pytest -q -n auto --dist worksteal

test-slow: $(VENV)/installed-slow clang
	GPUSYNC_SLOW=1 $(VENV)/slow/bin/pytest -q -n auto --dist worksteal

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# HIP and OpenCL C need the one system package, unless ROCm or conda has brought a clang.
clang: $(VENV)/installed
	$(BIN)/python -c 'from gpusync.loading.compilers.clang import find_clang; find_clang()' 2>/dev/null \
	|| { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq -y --no-install-recommends clang-22; }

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
