# Each target makes the environment that it needs. PyTorch goes only into those of verify and benchmark.
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN = Scripts
else
PYTHON ?= python3
BIN = bin
endif

.PHONY: study test lint verify golden benchmark experiments

study: .venv/report
	.venv/$(BIN)/gpt2np study

test: .venv/dev
	.venv/$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/dev
	.venv/$(BIN)/ruff check .
	.venv/$(BIN)/ruff format --check .
	.venv/$(BIN)/mypy
	.venv/$(BIN)/lint-imports

verify: .venv-verify/verify
	.venv-verify/$(BIN)/python -m verify $(if $(MODELS),--only $(MODELS))

golden: .venv-verify/verify
	.venv-verify/$(BIN)/python -m verify --only gpt2 --write-golden

benchmark: .venv-core/ready .venv-peers/ready .venv/dask
	.venv-core/$(BIN)/python -m benchmarks --peers .venv-peers/$(BIN)/python --dask .venv/$(BIN)/python $(PARTS)

experiments: .venv/experiments
	for name in reference_bias missing_heads confirmation ioi_paper greater_than edge_circuits smollm2 completing_ioi; do .venv/$(BIN)/python experiments/$$name.py || exit; done

.venv/report .venv/dask .venv/dev .venv/experiments .venv-verify/verify: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/$(BIN)/pip install --quiet --editable '.[report,$(@F)]'
	touch $@

.venv-core/ready: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/$(BIN)/pip install --quiet --editable .
	touch $@

.venv-peers/ready: benchmarks/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/$(BIN)/pip install --quiet --requirement $<
	touch $@
