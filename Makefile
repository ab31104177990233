PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
INSTALL := $(PIP) --editable
EXTRAS := atari,box2d,dmc,envpool,flax,hub,keras,minigrid,mlflow,mujoco,onnx,pandas,parquet,pettingzoo,plots,ray,tensorboard,video,wandb,dev

.PHONY: demo test test-quick lint docs bench wheel-check demo-policies

demo: $(VENV)/.core
	$(BIN)/evalkit run env=acrobot policy=demo

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist loadfile

test: $(VENV)/.dev
	$(PYTEST) --durations 25

test-quick: $(VENV)/.dev
	$(PYTEST) -m "not slow"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	# mypy cannot follow an editable install, so it finds cli/ through a link that has the installed name.
	mkdir -p $(VENV)/typed && ln -sfn $(CURDIR)/cli $(VENV)/typed/evalkit_cli
	MYPYPATH=$(VENV)/typed $(BIN)/mypy --package evalkit --package evalkit_cli
	$(BIN)/lint-imports

docs: $(VENV)/.core
	$(BIN)/python docs/all_settings.py

# BENCH names the modules of tests/benchmarks to run.
BENCH ?= speed batches acrobot commands metrics repeat race teams gpu
bench: $(VENV)/.bench
	for name in $(BENCH); do $(BIN)/python -m tests.benchmarks.$$name || exit; done

wheel-check:
	$(PYTHON) .ci/check_wheel.py

demo-policies: $(VENV)/.core
	for id in CartPole-v1 Acrobot-v1 Pendulum-v1 MountainCar-v0 MountainCarContinuous-v0; do \
		$(BIN)/evalkit train env=$$id out=runs/demo/$$id overwrite=true && \
		cp runs/demo/$$id/best.pt configs/policy/demo/$$id.pt || exit; done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$(EXTRAS)]"
	# Meta-World pins an old mujoco but runs on ours, and the extras bring all else that it needs.
	$(PIP) --no-deps metaworld
	touch $@ $(VENV)/.core

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) ".[bench]"
	$(PIP) --no-deps gymnax
	touch $@
