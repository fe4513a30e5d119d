PYTHON ?= python3
# Many tests wait on servers, so even two cores are best used by three processes.
TEST_PROCESSES ?= 3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

export PATH := $(PATH):$(CURDIR)/.tools/redis-server/bin:$(CURDIR)/.tools/seaweedfs/bin

.PHONY: run test lint bench openapi lock tools redis seaweedfs

run: .venv/run
	$(BIN)/eigenstream serve --demo

# BLAS threads spin between calls, and would take the cores from the other test processes.
test: .venv/test tools
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(TEST_PROCESSES) --dist loadfile

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench redis
	$(BIN)/python -m benchmarks $(DATA) --write

openapi: .venv/run
	$(BIN)/python -c 'import json; from eigenstream.app.server import create_app; \
		print(json.dumps(create_app().openapi(), indent=2))' > openapi/openapi.json

lock:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/test .venv/lint .venv/bench: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable '.[$(@F)]'
	@touch $@ .venv/run

.venv/ci: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable '.[lint,test]'
	@touch $@ .venv/lint .venv/test .venv/run

tools: redis seaweedfs .tools/sqlite-3.34 .tools/redis-6 .tools/pystemmer-2.2

# A directory under .tools, and the package of conda-forge to install there.
define conda_install
{ [ -n "$(CONDA)" ] && "$(CONDA)" create --yes --quiet --prefix "$(CURDIR)/.tools/$(1)" \
		--override-channels --channel conda-forge $(2); } \
	|| echo "No micromamba, mamba or conda could get $(2): its tests are skipped."
endef

redis:
	@command -v redis-server > /dev/null || $(call conda_install,redis-server,redis-server)

seaweedfs:
	@command -v weed > /dev/null || $(call conda_install,seaweedfs,seaweedfs)

# Older releases, against which some tests run.
.tools/sqlite-3.34:
	@$(call conda_install,$(@F),sqlite=3.34.0)

.tools/redis-6:
	@$(call conda_install,$(@F),redis-server=6.2)

.tools/pystemmer-2.2: | $(BIN)/python
	@$(BIN)/python -m pip install --quiet --target $@ PyStemmer==2.2.0.3 \
		|| echo "PyStemmer 2.2 cannot be installed: its test is skipped."

# An unoptimized build, for CI. It stays out of .venv and of pip's cache, where the benchmarks would find it.
.tools/kenlm: export CXX := $(CURDIR)/.ci/compile_unoptimized
.tools/kenlm: | $(BIN)/python
	$(INSTALL) --no-cache-dir --target $@ kenlm
