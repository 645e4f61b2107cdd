PYTHON ?= python3
BIN := .venv/bin
# More processes than two cores, since tests also wait.
JOBS ?= 4
PYTEST := $(BIN)/pytest --numprocesses=$(JOBS)
# A file stays in one process, so that the cluster which its tests share is started once.
BY_FILE := --dist=loadfile --no-loadscope-reorder
LOCK := uv pip compile -q --universal --python-version 3.11 --generate-hashes --no-header --no-annotate

.PHONY: demo unit test test-oldest test-node lint sandbox fuzz bench soak docs lock release setup

demo: setup
	@$(BIN)/python examples/demo.py

unit: setup
	$(BIN)/pytest --hypothesis-profile=quick tests/unit $(ARGS)

test: setup
	$(PYTEST) $(BY_FILE) $(ARGS)

test-oldest: setup
	K8S_VERSION=1.30 K8S_BIN= KUBEBUILDER_ASSETS= $(PYTEST) $(BY_FILE) $(ARGS)

test-node: setup
	$(BIN)/python -m tests.node $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

sandbox: setup
	@$(BIN)/python -m tests.harness.sandbox

fuzz: setup
	SIMULATION_SEEDS=50000 $(BIN)/pytest --hypothesis-profile=fuzz tests/unit/test_fuzz.py \
		tests/unit/test_properties.py tests/simulation
	CLUSTER_SEEDS=200 $(PYTEST) --dist=worksteal tests/live/test_plans.py
	CLUSTER_SEEDS=100 $(PYTEST) --dist=worksteal tests/live/test_repair_generated.py
	TENANT_SEEDS=30 $(BIN)/pytest tests/chart/test_tenants.py -k random_writes

bench: .venv/bench
	$(BIN)/python -m benchmarks $(ARGS)

soak: setup
	$(BIN)/python -m benchmarks.soak $(ARGS)

docs: setup
	$(BIN)/python docs/generate.py

release: setup
	@$(BIN)/python release.py --registry='$(REGISTRY)' --base='$(BASE)'

# Needs uv.
lock:
	$(LOCK) pyproject.toml -o requirements/runtime.txt
	for group in build dev bench; do \
		$(LOCK) --group $$group -c requirements/runtime.txt -o requirements/$$group.txt || exit; done

setup: .venv/ready

.venv/ready: pyproject.toml requirements/runtime.txt requirements/build.txt requirements/dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Berth needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --require-hashes $(addprefix -r ,$(filter %.txt,$^))
	$(BIN)/pip install -q --no-deps --no-build-isolation -e .
	@touch $@

.venv/bench: .venv/ready requirements/bench.txt
	$(BIN)/pip install -q --require-hashes -r requirements/bench.txt
	@touch $@
