PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/bin/uv)
BIN := .venv/bin

.PHONY: demo test lint bench chaos install

demo: install
	$(BIN)/python -m sagaflow.demo

test: lint
	$(BIN)/pytest -n 4

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(UV)
	$(UV) sync --locked --group bench
	$(BIN)/python -m benchmarks $(CASES)

chaos: install
	$(BIN)/python -m tests.chaos $(CHAOS)

install: $(UV)
	$(UV) sync --locked

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
