PYTHON ?= python3
VENV ?= .venv
GPU_WORKERS ?= 14
BIN := $(VENV)/bin
# Each core has a worker, so further threads for compiling or for BLAS would only compete.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal
# Packages are installed without bytecode, so that only what is imported is compiled, and only once.
unexport PYTHONDONTWRITEBYTECODE

OPTIMISED := XLA_FLAGS=--xla_cpu_parallel_codegen_split_count=1
UNOPTIMISED := JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(OPTIMISED)

.PHONY: demo test test-all test-gpu lint doctest docs dist bench

demo: $(VENV)/all.installed
	@mkdir -p results
	$(BIN)/jaxbounds demo --plot results/demo.png

test: $(VENV)/dev.installed
	$(OPTIMISED) $(PYTEST) -m "not exhaustive and not unoptimised"
	$(UNOPTIMISED) $(PYTEST) -m "not exhaustive and unoptimised"

test-all: test
	$(OPTIMISED) $(PYTEST) -m "exhaustive and not unoptimised"
	$(UNOPTIMISED) $(PYTEST) -m "exhaustive and unoptimised"

test-gpu: $(VENV)/dev.installed $(EXTRAS:%=$(VENV)/%.installed)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=$(GPU_WORKERS) --dist=worksteal -m gpu

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

doctest: $(VENV)/dev.installed
	$(UNOPTIMISED) $(PYTEST) --doctest-modules jaxbounds

docs: $(VENV)/dev.installed
	rm -rf docs/reference
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/manual

dist: $(VENV)/dev.installed
	rm -rf dist
	$(BIN)/python -m build --quiet

bench: $(VENV)/bench.installed $(EXTRAS:%=$(VENV)/%.installed)
	$(BIN)/python -m benchmarks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Python 3.15 or later is needed: make PYTHON=/path/to/python")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$*]'
	touch $@
