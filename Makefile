PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
SOURCES := $(sort $(shell find api common deploy samplers storage trainer -name '*.py'))
LINKED := .venv/linked-$(firstword $(shell echo $(SOURCES) | cksum))

.PHONY: install demo test lint bench gpu-check accuracy lock

install: $(LINKED)

# DGL's last wheel is for Python 3.12. It runs on later ones, but pip will put it there only by name.
.venv/locked: requirements.lock .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -r requirements.lock
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --python-version 3.12 \
		--target .venv/lib/python3.*/site-packages dgl==2.1.0
	touch $@

# A strict editable install is a tree of links, which mypy can read. It is made again when files come or go.
$(LINKED): .venv/locked pyproject.toml
	rm -rf .venv/linked-* build/__editable__*
	PYTHONWARNINGS=ignore $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps \
		--no-build-isolation --editable . --config-settings editable_mode=strict
	touch $@

demo: install
	$(BIN)/graphmill demo demo
	@echo "== The features alone, with no edges"
	$(BIN)/graphmill train demo/fraud.yaml name=no_edges model.type=mlp
	@echo "== With the graph"
	$(BIN)/graphmill train demo/fraud.yaml
	$(BIN)/graphmill predict fraud --out demo/predictions.parquet

# Threads that spin while they wait would take the cores from the other process.
test: install
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: install
	$(BIN)/python -m benchmarks

# GPU machines often have their own torch and no network, so this installs nothing and runs a copy of the source.
GPU_PYTHON ?= $(firstword $(wildcard $(BIN)/python) python3)
gpu-check: export PYTHONPATH := $(CURDIR)/build/gpu-check$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-check:
	@$(GPU_PYTHON) -c "import sys, torch; torch.cuda.is_available() or sys.exit('gpu-check needs a GPU that torch can see.')"
	rm -rf build/gpu-check && mkdir -p build/gpu-check
	cp -pR api build/gpu-check/graphmill && cp -pR common deploy samplers storage trainer build/gpu-check/graphmill
	$(GPU_PYTHON) -c "import graphmill, tensorboardX, triton; graphmill.import_pyg()"
	$(GPU_PYTHON) -m pytest -q -m triton tests/gpu tests/trainer/test_ops.py
	$(GPU_PYTHON) -m benchmarks.gpu

accuracy: install
	$(BIN)/python -m benchmarks.accuracy

# torch names its own CUDA libraries, and a CPU build needs none.
lock:
	rm -rf build/lock && $(PYTHON) -m venv build/lock
	build/lock/bin/pip install --quiet '.[dev]'
	build/lock/bin/pip freeze --all --exclude graphmill --exclude pip | sed -E 's/\+cpu//; /^(cuda|nvidia)-/d' > requirements.lock
