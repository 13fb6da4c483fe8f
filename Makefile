PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
PORTRAIT := import matplotlib.cbook as c; print(c.get_sample_data("grace_hopper.jpg", asfileobj=False))

.PHONY: demo test test-full lint

demo: .venv/installed
	$(BIN)/facealign predict "$$($(BIN)/python -c '$(PORTRAIT)')" --out demo/faces.jsonl --draw demo
	@echo "Wrote demo/grace_hopper.landmarks.jpg and demo/faces.jsonl"

test: .venv/installed-test
	$(PYTEST)

test-full: .venv/installed-test
	$(PYTEST) -m "slow or not slow"

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-test: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@ .venv/installed
