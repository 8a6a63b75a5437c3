PYTHON ?= python3
DEVICE ?= cuda
VENV ?= .venv
BIN := $(VENV)/bin
# Compiling every module of every package would take half of the install, and few are ever imported.
# Those few are compiled on first use, and kept.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/pip install --quiet --no-compile $(PINS)

.PHONY: demo docs encoder gpu-check lint pytest test test-oldest test-slow

demo: $(VENV)/installed
	$(BIN)/embedpipe demo

docs: $(VENV)/installed
	$(BIN)/python docs/generate.py

test: $(VENV)/installed-dev
	$(MAKE) --jobs 2 lint pytest ONLY="not slow"

test-slow:
	$(MAKE) pytest ONLY=slow

# The tests of a real encoder skip until it is in the Hub's cache.
encoder: $(VENV)/installed
	$(BIN)/embedpipe encode embedpipe/samples/new-tickets.csv --text text --out build/vectors.parquet --no-cache

# With the Python that is there, as a GPU's image brings its own torch.
gpu-check:
	$(PYTHON) benchmarks/gpu_check.py --device $(DEVICE) --out build/gpu-check.json

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every dependency at its lower bound.
test-oldest:
	mkdir -p build
	sed '/^\[project.scripts\]/q' pyproject.toml | grep -oE '[a-z0-9-]+>=[0-9.]+' \
		| sed 's/>=/==/; /^hatchling/d' > build/oldest.txt
	$(MAKE) pytest VENV=build/oldest PINS="--constraint build/oldest.txt"

pytest: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup -m "$(ONLY)"

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --upgrade pip
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) --group dev --editable ".[ray,index,mlflow,serve,wandb]"
	touch $@
