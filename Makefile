PYTHON ?= python3
BIN := .venv/bin

.PHONY: example test test-all bytecode lint bench docs kubectl

example: .venv/ready
	$(BIN)/olmkit test examples/greeter

test: bytecode
	$(BIN)/pytest -n 2 -m 'not slow'

test-all: bytecode
	$(BIN)/pytest -n 2

# The tests start olmkit a thousand times. Where PYTHONDONTWRITEBYTECODE is set, as in many
# containers, each start would otherwise compile the source again.
bytecode: .venv/ready
	$(BIN)/python -m compileall -q src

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
