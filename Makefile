PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST = $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow test-floors lint docs reference bench bench-gpu

demo: $(VENV)/.installed
	$(BIN)/sigmaspace demo

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow

# All the tests, with the oldest version of each dependency that pyproject.toml allows.
test-floors: .venv-floors/.installed
	.venv-floors/bin/python -m pytest

.venv-floors/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-floors
	grep -oE '[[:alnum:]_-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > .venv-floors/floors.txt
	.venv-floors/bin/python -m pip install --quiet --constraint .venv-floors/floors.txt --editable '.[dev]'
	touch $@

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict

reference: $(VENV)/.installed-dev
	$(BIN)/python docs/hooks/reference.py docs/reference.md

# The peers get an environment of their own. PARTS="steps scaling" runs only those.
# The parts on tables need TABLES, a folder of data.
bench: .venv-bench/.installed $(if $(TABLES),build/peers/.installed)
	.venv-bench/bin/python -m bench $(PARTS)

# It needs no downloads. PICTURES, a zip or a folder, adds a race with diffusers. PARTS=gpu-race runs only that.
bench-gpu: $(VENV)/.installed
	$(if $(PICTURES),$(BIN)/python -c 'import diffusers' || $(INSTALL) '.[diffusers]')
	$(BIN)/python -m bench $(or $(PARTS),gpu $(if $(PICTURES),gpu-race))

.venv-bench/.installed: pyproject.toml constraints.txt bench/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[metrics,onnx,tables,transport]' -r bench/requirements.txt
	.venv-bench/bin/python -m pip install --quiet --no-deps azula==0.11.1
	touch $@

# The table peers need older libraries. TabularARGN also asks for torchvision and more, which it does not import.
build/peers/.installed: constraints.txt bench/requirements-tables.txt
	$(PYTHON) -m venv build/peers
	build/peers/bin/python -m pip install --quiet --constraint constraints.txt -r bench/requirements-tables.txt
	build/peers/bin/python -m pip install --quiet --no-deps mostlyai-engine==2.7.3
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

# torch-fidelity asks for torchvision, which its Inception does not use, and which must match the build of torch.
$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	$(BIN)/python -m pip install --quiet --no-deps torch-fidelity==0.4.0
	touch $@ $(VENV)/.installed
