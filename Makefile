PYTHON ?= python3
BIN := .venv/bin

.PHONY: example test test-all lint bench docs kubectl

example: .venv/ready
	$(BIN)/olmkit test examples/greeter

test: .venv/ready
	$(BIN)/pytest -n 2 -m 'not slow'

test-all: .venv/ready
	$(BIN)/pytest -n 2

lint: .venv/ready
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python -m benchmarks

docs: .venv/ready
	$(BIN)/python scripts/command_reference.py > docs/reference/commands.md
	$(BIN)/olmkit explain -o markdown > docs/reference/findings.md

kubectl: build/kubectl/bin/kubectl

build/kubectl/bin/kubectl: | .venv/ready
	$(BIN)/python scripts/install_kubectl.py build/kubectl

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
