PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(CURDIR)/.tools/bin:$(PATH)
# Tests start hundreds of processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
PEERS := .venv-peers
LOWEST := .venv-lowest
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt

.PHONY: demo test lowest quick lint chaos bench redis

demo: $(VENV)/.base redis
	$(BIN)/toolpool demo

test: $(VENV)/.dev redis
	@scripts/get-test-programs.sh
	@scripts/get-mcp-servers.sh
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder --quiet $(ARGS)

# The cluster tests that lean most on Celery, kombu and redis-py. For all of them: make lowest CLUSTER_TESTS=tests/cluster
CLUSTER_TESTS := $(patsubst %,tests/cluster/test_%.py,recovery celery_habits workers redis_faults celery django turns effects local tracing)

# Other packages' pytest plugins may not load beside these versions.
lowest: $(LOWEST)/.installed redis
	$(LOWEST)/bin/pytest --disable-plugin-autoload -p xdist -p timeout --cold --numprocesses 3 --dist loadfile --quiet $(CLUSTER_TESTS) $(ARGS)

quick: $(VENV)/.dev redis
	$(BIN)/pytest --numprocesses 3 --dist loadfile --quiet tests/unit tests/cluster/test_turns.py $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@scripts/get-test-programs.sh lint
	$(BIN)/python scripts/lint_lua.py

chaos: $(VENV)/.dev redis
	$(BIN)/python -m benchmarks.chaos $(ARGS)

bench: $(VENV)/.dev $(PEERS)/.installed redis
	$(BIN)/python -m benchmarks --peers $(PEERS)/bin/python $(ARGS)

# toolpool is installed beside its peers, so that all run on one Python with the same libraries.
$(PEERS)/.installed: benchmarks/peers/requirements.txt pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python "$$(scripts/get-peers-python.sh $(BIN)/python)" $(PEERS)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(PEERS)/bin/python --constraint constraints.txt --editable . --requirement $<
	@touch $@

# The pinned versions, and then each of the base dependencies at its lower bound.
$(LOWEST)/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST)/bin/python --constraint constraints.txt --editable '.[dev]'
	$(BIN)/uv pip compile --quiet --python $(LOWEST)/bin/python --resolution lowest-direct --no-deps pyproject.toml >$(LOWEST)/bounds.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST)/bin/python --requirement $(LOWEST)/bounds.txt
	@touch $@

redis:
	@scripts/get-redis.sh

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "toolpool needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[code]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	@touch $@
