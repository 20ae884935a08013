PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
TOOLS := .tools
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal
COMPILER := program/cc program/objdump

# Container images often set this. The tests start hundreds of processes, and each would compile our source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-outside programs test-all drills lint docs bench constraints stage-record

demo: $(VENV)/runtime $(COMPILER)
	$(BIN)/shardmill tlm --config examples/tlm/job.yaml
	$(BIN)/python examples/atoms/make_structures.py demo-output/structures
	$(BIN)/shardmill atoms --config examples/atoms/job.yaml
	$(BIN)/shardmill corpus --config examples/pages/job.yaml
	$(BIN)/shardmill corpus --config examples/corpus/job.yaml
	$(BIN)/shardmill corpus --config examples/mixture/job.yaml
	$(BIN)/python examples/asm/make_functions.py demo-output/functions
	$(BIN)/shardmill asm --config examples/asm/job.yaml

test: $(VENV)/development $(COMPILER)
	$(PYTEST) -m "not outside"

test-outside: $(VENV)/development programs $(TOOLS)/megatron/ready $(TOOLS)/trainers/ready $(TOOLS)/lowest/ready
	$(PYTEST) -m outside

# The outside programs that the slow tests run. None of them touches `.venv`, so both can be installed at the same time.
programs: $(COMPILER) program/h5dump program/chromium program/pg_ctlcluster \
		program/ip program/slurmctld program/slurmd program/sbatch \
		$(foreach tool,cp2k fairseq services tally uv,$(TOOLS)/$(tool)/ready)

test-all: test test-outside

# `make drills COUNT=1 SEED=17` repeats one drill.
COUNT ?= 300
SEED ?= 0
drills: $(VENV)/development
	PYTHONPATH=tests $(BIN)/python -m drills --count $(COUNT) --first-seed $(SEED)

lint: $(VENV)/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/runtime
	$(BIN)/python -m shardmill.reference

stage-record: $(VENV)/development
	PYTHONPATH=tests $(BIN)/python -m helpers.stage_record

# `make bench FLOWS=tlm` measures one flow.
bench: $(VENV)/development $(COMPILER) $(foreach tool,tokenizers1 datatrove opusfilter fairseq selection,$(TOOLS)/$(tool)/ready)
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(FLOWS)

constraints: $(VENV)/development
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip | sed 's/+.*//' > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[clean]'
	touch $@

$(VENV)/development: $(VENV)/runtime
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable '.[dev]'
	touch $@

# Programs from conda-forge. fairseq needs Python 3.10.
CONDA_cp2k := cp2k=2024.2=*nompi*
CONDA_fairseq := python=3.10 fairseq pytorch-cpu
CONDA_services := seaweedfs docker-compose
$(TOOLS)/cp2k/ready $(TOOLS)/fairseq/ready $(TOOLS)/services/ready: $(TOOLS)/%/ready:
	@command -v micromamba > /dev/null || { echo "This needs micromamba on the PATH."; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge $(CONDA_$*)
	touch $@

# Only its reader is used, which needs none of its dependencies but torch.
$(TOOLS)/megatron/ready: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $(@D) megatron-core==0.16.1
	touch $@

# Only the data loaders of NequIP and fairchem are used. Their full dependencies include CUDA and clash with MACE's.
$(TOOLS)/trainers/ready: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $(@D) nequip==0.19.1 fairchem-core==2.24.0 \
		e3nn==0.6.0 monty==2026.10.21 hydra-core==1.3.8 omegaconf==2.4.0 antlr4-python3-runtime==4.9.3 lightning==2.6.6 \
		lightning-utilities==0.15.3 torchmetrics==1.9.0 backoff==2.2.1 clusterscope==0.0.18 submitit==1.5.4 \
		torchtnt==0.2.4 wandb==0.32.0 pyre-extensions==0.0.32 typing-inspect==0.9.0 setuptools==80.10.2 \
		tensorboard==2.22.0 absl-py==2.5.1 tabulate
	touch $@

# shardmill with each dependency at its lower bound. The bounds are pinned, because a resolver that is only asked
# for low versions raises some of them to suit the newest release of an indirect dependency.
$(TOOLS)/lowest/ready: pyproject.toml $(TOOLS)/uv/ready
	$(TOOLS)/uv/bin/uv venv --quiet --clear --python $(PYTHON) $(@D)
	grep -oE '[a-z0-9._-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > $(@D)/bounds.txt
	$(TOOLS)/uv/bin/uv pip install --quiet --python $(@D) --constraint $(@D)/bounds.txt --editable '.[dask,lmdb,parquet,s3]'
	touch $@

# The installer above, the Dockerfile linter and the benchmarks' peers, each in an environment of its own.
PEERS_uv := uv==0.13.15
PEERS_tally := tally-cli==0.45.0
PEERS_tokenizers1 := tokenizers==1.0.0 numpy
PEERS_selection := dscribe==2.1.2 skmatter==0.4.1 quests==2026.2.22
PEERS_opusfilter := opusfilter==3.3.1 py3langid==0.3.0
PEERS_datatrove := datatrove==0.10.1 'tokenizers<1' orjson regex spacy 'xxhash<4' \
	trafilatura lxml_html_clean warcio faust-cchardet python-magic fasttext-numpy2-wheel fasteners tldextract
$(TOOLS)/%/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(PEERS_$*)
	touch $@

# Programs from Debian's packages. On another system, install them yourself.
PACKAGE_cc := build-essential
PACKAGE_objdump := binutils
PACKAGE_h5dump := hdf5-tools
PACKAGE_ip := iproute2
PACKAGE_slurmctld := slurmctld
PACKAGE_slurmd := slurmd
PACKAGE_sbatch := slurm-client
PACKAGE_chromium := chromium
PACKAGE_pg_ctlcluster := postgresql
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
program/%:
	@command -v $* > /dev/null || { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq --yes --no-install-recommends $(PACKAGE_$*); }
