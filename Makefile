PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
PORTRAIT := import matplotlib.cbook as c; print(c.get_sample_data("grace_hopper.jpg", asfileobj=False))
FLOORS := import configparser, re; c = configparser.ConfigParser(); c.read("setup.cfg"); \
  print(*map("==".join, re.findall(r"(\S+)>=([\d.]+)", c["options"]["install_requires"])))

.PHONY: demo test test-full test-floors lint

demo: .venv/installed
	$(BIN)/facealign predict "$$($(BIN)/python -c '$(PORTRAIT)')" --out demo/faces.jsonl --draw demo
	@echo "Wrote demo/grace_hopper.landmarks.jpg and demo/faces.jsonl"

test: .venv/installed-test
	$(PYTEST)

test-full: .venv/installed-test
	$(PYTEST) -m "slow or not slow"
	$(MAKE) test-floors

# The oldest versions that setup.cfg allows. They have wheels for Python 3.11 and 3.12, and are too old for `onnx`.
test-floors: .venv-floors/installed
	$(subst .venv,.venv-floors,$(PYTEST))

.venv-floors/installed: setup.cfg
	$(PYTHON) -m venv --clear .venv-floors
	.venv-floors/bin/pip install --quiet --editable ".[test]" $$($(PYTHON) -c '$(FLOORS)')
	touch $@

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
	$(BIN)/pip install --quiet --editable ".[test,onnx]"
	touch $@ .venv/installed
