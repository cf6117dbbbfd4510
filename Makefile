PYTHON ?= python3
BIN = .venv/bin
PIP_INSTALL = $(BIN)/pip install --constraint requirements-dev.lock --editable
# The tests drive Comunica as a SPARQL client, and the bpmn-js example.
NPM_PROJECTS = tests/server examples/bpmn-js

.PHONY: demo test test-install lint benchmark lock

demo: .venv/installed
	$(BIN)/kgstore demo $(ARGS)

test: .venv/installed-dev $(NPM_PROJECTS:%=%/node_modules/.package-lock.json)
	$(BIN)/pytest -n auto --dist loadfile $(ARGS)

# Installs the wheel, and then the last commit by its git URL, into a new environment.
test-install: .venv/installed-dev
	$(BIN)/pytest tests/install $(ARGS)

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks ../shared/data $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy kgstore

# Upgrades every library to the latest release that the others allow. Run it after changing pyproject.toml.
lock: .venv/pyvenv.cfg
	$(BIN)/pip install --upgrade --upgrade-strategy eager --editable ".[dev]"
	$(BIN)/pip freeze --exclude-editable | sed "s/+cpu$$//" > requirements-dev.lock

%/node_modules/.package-lock.json: %/package-lock.json
	npm ci --prefix $* --no-audit --no-fund --ignore-scripts

.venv/pyvenv.cfg: .python-version
	$(if $(shell $(PYTHON) -c 'import sys; print("old" * (sys.version_info < (3, 15)))'),\
	  $(error kgstore needs Python 3.15 or later, but $(PYTHON) is $(shell $(PYTHON) -V 2>&1). Install it, or set PYTHON=/path/to/python3.15))
	$(PYTHON) -m venv --clear .venv

.venv/installed: pyproject.toml requirements-dev.lock .venv/pyvenv.cfg
	$(PIP_INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml requirements-dev.lock .venv/pyvenv.cfg
	$(PIP_INSTALL) ".[dev]"
	touch $@ .venv/installed
