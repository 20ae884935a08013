PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TOOLS := .tools
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-outside test-all lint docs bench constraints

demo: $(VENV)/runtime
	$(BIN)/shardmill tlm --config examples/tlm/job.yaml
	$(BIN)/python examples/atoms/make_structures.py demo-output/structures
	$(BIN)/shardmill atoms --config examples/atoms/job.yaml

test: $(VENV)/development
	$(PYTEST) -m "not outside"

test-outside: $(VENV)/development $(TOOLS)/fairseq/ready program/h5dump
	$(PYTEST) -m outside

test-all: test test-outside

lint: $(VENV)/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/runtime
	$(BIN)/python -m shardmill.options.reference > docs/options.md

# `make bench FLOWS=tlm` measures one flow.
bench: $(VENV)/development $(TOOLS)/tokenizers1/ready
	$(BIN)/python -m benchmarks $(FLOWS)

constraints: $(VENV)/development
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip | sed 's/+.*//' > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/development: $(VENV)/runtime
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable '.[dev]'
	touch $@

# fairseq needs Python 3.10, so it has an environment of its own.
$(TOOLS)/fairseq/ready:
	@command -v micromamba > /dev/null || { echo "This needs micromamba on the PATH."; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge python=3.10 fairseq pytorch-cpu
	touch $@

$(TOOLS)/tokenizers1/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet tokenizers==1.0.0 numpy
	touch $@

# Programs from Debian's packages. On another system, install them yourself.
PACKAGE_h5dump := hdf5-tools
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
program/%:
	@command -v $* > /dev/null || { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq --yes $(PACKAGE_$*); }
