# Each target makes the environment that it needs. PyTorch goes only into those of verify and benchmark.
PYTHON ?= python3

.PHONY: study test lint verify golden benchmark experiments

study: .venv/report
	.venv/bin/gpt2np study

test: .venv/dev
	.venv/bin/pytest

lint: .venv/dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

verify: .venv-verify/verify
	.venv-verify/bin/python -m verify

golden: .venv-verify/verify
	.venv-verify/bin/python -m verify --write-golden

benchmark: .venv-core/ready .venv-peers/ready
	.venv-core/bin/python -m benchmarks --peers .venv-peers/bin/python $(PARTS)

experiments: .venv/experiments
	for name in reference_bias missing_heads confirmation ioi_paper; do .venv/bin/python experiments/$$name.py || exit; done

.venv/report .venv/dev .venv/experiments .venv-verify/verify: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[report,$(@F)]'
	touch $@

.venv-core/ready: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable .
	touch $@

.venv-peers/ready: benchmarks/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
