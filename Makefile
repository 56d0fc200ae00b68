PYTHON ?= python3
BIN := .venv/bin

.PHONY: example test test-all lint bench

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

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
