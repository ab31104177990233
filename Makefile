PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
EXTRAS := atari,box2d,hub,minigrid,mujoco,onnx,parquet,plots,ray,tensorboard,video,dev

.PHONY: demo test lint bench wheel-check demo-policies

demo: $(VENV)/.core
	$(BIN)/evalkit run env=cartpole policy=demo

test: $(VENV)/.dev
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy evalkit cli
	$(BIN)/lint-imports

# BENCH names the modules of tests/benchmarks to run.
BENCH ?= speed commands
bench: $(VENV)/.bench
	for name in $(BENCH); do $(BIN)/python -m tests.benchmarks.$$name || exit; done

wheel-check: $(VENV)/.dev
	$(BIN)/python -m tests.check_wheel

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$(EXTRAS)]"
	touch $@ $(VENV)/.core

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) ".[bench]"
	touch $@
