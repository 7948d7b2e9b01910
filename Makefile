PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run lab figures test

run: $(VENV)/.installed  ## the five notebooks on the demo
	$(BIN)/rewardlab run

lab: $(VENV)/.installed runs/demo/notebooks/explore.ipynb  ## JupyterLab on that run
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) --ServerApp.root_dir=runs/demo runs/demo/notebooks/explore.ipynb

figures: $(VENV)/.installed  ## redraw figures/ from its tables
	$(BIN)/rewardlab redraw figures

test: $(VENV)/.installed-dev  ## lint, types, layers, tests, and every notebook at a small size
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest --numprocesses 2 --dist loadfile

runs/demo/notebooks/explore.ipynb: | $(VENV)/.installed
	$(BIN)/rewardlab run

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rewardlab needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV). The first time takes a few minutes."
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV). The first time takes a few minutes."
	$(INSTALL) '.[dev,peers]'
	@touch $@ $(VENV)/.installed
