# Each target sets up .venv first if it is missing or out of date.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: help install demo sandbox sandbox-down test test-nodes test-controllers soak fuzz bench lint format generate

help:
	@echo "make demo          watch gpuyard schedule jobs on a local control plane"
	@echo "make sandbox       leave a cluster and the operator running; make sandbox-down stops them"
	@echo "make test          run the tests; ARGS='-k quota' goes to pytest"
	@echo "make test-nodes    run the tests on real kubelets, with the operator in its image; needs root"
	@echo "make test-controllers CONTROLLERS=DIR   run the tests with JobSet, KubeRay and the like; needs root"
	@echo "make soak          run over 200 faults against the operator; SEED=N varies them"
	@echo "make fuzz          play 1,000 fresh histories on the engine; ARGS=--help tells more"
	@echo "make bench         run the benchmarks; ARGS names some, PHILLY=DIR and OPENB=DIR give the traces"
	@echo "make lint          check style, types and imports; make format fixes the style"
	@echo "make generate      write crds/ and the API reference from the models"

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@test -x $(BIN)/pip || $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"gpuyard needs Python 3.11 or newer; name one, as in: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@

demo: $(INSTALLED)
	$(BIN)/python -m gpuyard.sandbox.demo samples

sandbox: $(INSTALLED)
	@$(BIN)/gpuyard sandbox up --operator $(ARGS)
	@echo '# For the gpuyard command:'
	@echo '. "$(abspath $(BIN))/activate"'

sandbox-down: $(INSTALLED)
	@$(BIN)/gpuyard sandbox down $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest $(ARGS)

# These tests mostly wait, so each file has its own cluster and several run at once.
test-nodes: $(INSTALLED)
	$(BIN)/pytest tests/nodes --numprocesses 3 --dist loadfile $(ARGS)

# Some of these programs listen on every interface and write to /tmp, so they get a network and a /tmp of their own.
test-controllers: $(INSTALLED)
	$(BIN)/python -c 'from gpuyard.sandbox.binaries import find_binaries; find_binaries()'
	GPUYARD_TEST_CONTROLLERS="$(abspath $(CONTROLLERS))" unshare --net --mount sh -ec \
		'ip link set lo up; mount -t tmpfs none /tmp; exec "$$@"' - $(BIN)/pytest tests/kinds -m real $(ARGS)

soak: $(INSTALLED)
	SOAK=1 SEED=$(SEED) $(BIN)/pytest -q tests/faults/test_ordeal.py::test_soak $(ARGS)

fuzz: $(INSTALLED)
	$(BIN)/python -m tests.engine.histories $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS) $(if $(PHILLY),--philly "$(PHILLY)") $(if $(OPENB),--openb "$(OPENB)")

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

generate: $(INSTALLED)
	$(BIN)/python -m gpuyard.api.crds crds
	$(BIN)/python -m gpuyard.api.reference docs/api.md
	$(BIN)/python -m gpuyard.api.reference docs/limits.md
