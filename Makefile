# Every target does its own set-up. Slow builds are kept outside the checkout, in $(CACHE).
PYTHON ?= $(shell command -v python3.11 || command -v python3)
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/thinkcap
# cpu, cuda or metal
DEVICE ?= $(shell scripts/engines.sh device)
ARGS ?=

BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint requirements.lock
ENGINES := CACHE="$(CACHE)" DEVICE="$(DEVICE)" PATH="$(CURDIR)/$(BIN):$(PATH)" scripts/engines.sh

.PHONY: run test test-servers other-servers lint bench parity fidelity soak lock servers

run: .venv/local-$(DEVICE)
	$(BIN)/thinkcap serve $(ARGS)

# The tests start hundreds of Pythons, each of which would otherwise compile the source again.
test: export PYTHONDONTWRITEBYTECODE =
test: .venv/dev servers
	ENGINE_CACHE="$(CACHE)" $(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS)

test-servers: .venv/dev servers other-servers
	ENGINE_CACHE="$(CACHE)" $(BIN)/pytest tests/servers --timeout 1200 $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev servers other-servers
	ENGINE_CACHE="$(CACHE)" $(BIN)/python -m bench.speed $(ARGS)

parity: .venv/dev servers
	ENGINE_CACHE="$(CACHE)" $(BIN)/python -m bench.parity $(ARGS)

fidelity: .venv/dev servers
	ENGINE_CACHE="$(CACHE)" $(BIN)/python -m bench.fidelity $(ARGS)

soak: .venv/dev servers
	ENGINE_CACHE="$(CACHE)" $(BIN)/python -m bench.soak $(ARGS)

lock: $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras \
		--no-header --no-annotate pyproject.toml --output-file requirements.lock

servers: $(BIN)/pip
	@$(ENGINES) servers

other-servers:
	@CACHE="$(CACHE)" PYTHON="$(PYTHON)" scripts/other_servers.sh

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "thinkcap needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/local-$(DEVICE): pyproject.toml requirements.lock | $(BIN)/pip
	@$(ENGINES) wheel
	$(PIP) --editable '.[local]'
	@rm -f .venv/local-* && touch $@

.venv/dev: .venv/local-$(DEVICE)
	$(PIP) --editable '.[local,tune,dev]'
	@touch $@
