PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
UV := $(BIN)/uv --system-certs
# The newest Python that every library has wheels for. Name your own as NEWEST_PYTHON, or micromamba fetches it.
NEWEST_VERSION := 3.14
NEWEST_PYTHON ?= .venv-python/bin/python
NEWEST_TESTS := tests/test_golden.py tests/test_first_steps.py
NEWEST_MARKS := not slow
PORTRAIT := import matplotlib.cbook as c; print(c.get_sample_data("grace_hopper.jpg", asfileobj=False))
FLOORS := import configparser, re; c = configparser.ConfigParser(); c.read("setup.cfg"); \
  print(*map("==".join, re.findall(r"(\S+)>=([\d.]+)", c["options"]["install_requires"])))

.PHONY: demo docs figures test test-long test-full test-floors test-newest lock lint

demo: .venv/installed
	$(BIN)/facealign predict "$$($(BIN)/python -c '$(PORTRAIT)')" --out demo/faces.jsonl --draw demo
	@echo "Wrote demo/grace_hopper.landmarks.jpg and demo/faces.jsonl"

# A broken link, or a name that the reference can't find, is a warning, and so fails the build.
docs: .venv/installed-test
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs site
	@echo "Open site/index.html"

figures: .venv/installed
	$(BIN)/python docs/figures.py docs/images

test: .venv/installed-test
	$(PYTEST)

test-long: .venv/installed-test
	$(PYTEST) -m "long and not slow"

test-full: .venv/installed-test
	$(PYTEST) -m "slow or not slow"
	$(MAKE) test-floors
	$(MAKE) test-newest NEWEST_TESTS=tests NEWEST_MARKS="slow or not slow"

# The oldest versions that setup.cfg allows. They have wheels for Python 3.11 and 3.12, and are too old for `onnx`.
test-floors: .venv-floors/installed
	$(subst .venv,.venv-floors,$(PYTEST)) -m "not slow"

.venv-floors/installed: setup.cfg
	$(PYTHON) -m venv --clear .venv-floors
	.venv-floors/bin/pip install --quiet --editable ".[test]" $$($(PYTHON) -c '$(FLOORS)')
	touch $@

# What a plain `pip install` picks today. The extra `onnx` may hold JAX back, so the export comes last.
test-newest: .venv/installed-test $(NEWEST_PYTHON)
	$(UV) venv --quiet --clear --python $(NEWEST_PYTHON) .venv-newest
	$(UV) pip install --quiet --upgrade --python .venv-newest --editable ".[test]" pip
	$(subst .venv,.venv-newest,$(PYTEST)) -m "$(NEWEST_MARKS)" $(NEWEST_TESTS)
	$(UV) pip install --quiet --python .venv-newest --editable ".[onnx]"
	.venv-newest/bin/pytest -m "$(NEWEST_MARKS)" tests/test_export.py

.venv-python/bin/python:
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv-python --channel conda-forge python=$(NEWEST_VERSION)

# Picks the versions that `make demo` and `make test` install, for every Python and platform.
lock: .venv/installed-test
	$(UV) pip compile --quiet --upgrade --universal --python-version 3.11 --no-annotate --custom-compile-command "make lock" \
	  --extra test --extra onnx --extra docs setup.cfg --output-file constraints.txt

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-test: setup.cfg constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[test,onnx,docs]"
	touch $@ .venv/installed
