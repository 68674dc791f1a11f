PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
BIOME := node_modules/.bin/biome
PEERS := .venv-peers

.PHONY: run test test-fast test-peers test-mistral lab lint lint-js bench browser peers llama servers

run: $(READY)
	$(BIN)/workbench ui $(ARGS)

test: $(READY) browser
	$(BIN)/pytest $(ARGS)

test-fast: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile -m "not (model or browser or peers or mistral or slow)" $(ARGS)

test-peers: $(READY) servers
	$(BIN)/pytest -m peers $(ARGS)

# mistral-common asks for an older numpy than our pin, so it is installed apart, without that.
test-mistral: $(READY)
	$(BIN)/pip install -q --no-deps --upgrade --target .venv/mistral \
		mistral-common==1.13.1 pydantic-extra-types==2.11.1 pycountry==26.2.16
	PYTHONPATH="$(CURDIR)/.venv/mistral" $(BIN)/pytest -m mistral $(ARGS)

lab: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupyter lab notebooks

lint: $(READY) lint-js
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The views run as one joined script. Linting it too finds what no single module shows: a name that
# two modules declare, an import that nothing exports, and an export that nothing uses.
lint-js: $(READY) node_modules/.ready
	@mkdir -p build
	$(BIN)/python -c 'from workbench.views.assets import script; print(script())' > build/views.js
	$(BIOME) check --error-on-warnings

bench: $(READY) browser peers
	$(BIN)/python -m benchmarks $(ARGS)

# Finds a browser for the tests, or installs one.
browser: $(READY)
	$(BIN)/python -m tests.browser_setup

peers: $(PEERS)/.ready

llama: $(PEERS)/llama/.ready

# All that the tests need to start llama.cpp and vLLM's front end.
servers: llama peers $(PEERS)/models/granite.gguf $(PEERS)/models/smol.gguf

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q workbench # As pip does for any other package.
	touch $@

node_modules/.ready: package.json package-lock.json
	@command -v node >/dev/null && command -v npm >/dev/null || { \
		echo "Linting the JavaScript needs Node.js and npm: install them from https://nodejs.org" >&2; \
		exit 1; \
	}
	npm ci --include=dev --ignore-scripts
	touch $@

# vLLM's front end and both projects' parsers run on a CPU, without the rest of their dependencies.
# They use few of the installed modules, so compiling all would take most of the time for nothing.
$(PEERS)/.ready: benchmarks/peers.txt benchmarks/peers-bare.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --no-compile -r benchmarks/peers.txt
	$(PEERS)/bin/pip install --no-compile --no-deps -r benchmarks/peers-bare.txt
	touch $@

$(PEERS)/llama/.ready:
	@command -v micromamba >/dev/null || { \
		echo "llama.cpp is installed from conda-forge, which needs micromamba:" \
			"see https://mamba.readthedocs.io" >&2; \
		exit 1; \
	}
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(@D)" \
		--override-channels --channel conda-forge 'llama.cpp=9222=cpu*'
	touch $@

$(PEERS)/models/granite.gguf: | $(READY)
	$(BIN)/python -m tests.peers.make_gguf ibm-granite/granite-4.0-350m $@

$(PEERS)/models/smol.gguf: | $(READY)
	$(BIN)/python -m tests.peers.make_gguf HuggingFaceTB/SmolLM2-135M-Instruct $@
