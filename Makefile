PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run test test-fast test-peers lab lint bench browser peers

run: $(READY)
	$(BIN)/workbench ui $(ARGS)

test: $(READY) browser
	$(BIN)/pytest $(ARGS)

test-fast: $(READY)
	$(BIN)/pytest -m "not (model or browser or peers)" $(ARGS)

test-peers: $(READY) peers
	$(BIN)/pytest -m peers $(ARGS)

lab: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupyter lab notebooks

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY) browser peers
	$(BIN)/python -m benchmarks $(ARGS)

# Finds a browser for the tests, or installs one.
browser: $(READY)
	$(BIN)/python -m tests.browser_setup

peers: .venv-peers/.ready

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	touch $@

# vLLM's and SGLang's parsers run on a CPU, without the rest of their dependencies.
.venv-peers/.ready: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -r benchmarks/peers.txt
	.venv-peers/bin/pip install --no-deps xgrammar==0.2.9 vllm==0.35.0 sglang==1.0.1
	touch $@
