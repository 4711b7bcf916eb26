# Each target sets up .venv first. Only Python 3.11 or newer and make are needed.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST_FLAGS ?= -n 2 --dist worksteal
# With UV=path/to/uv, that installs the packages, several times faster than pip.
ifdef UV
NEW_VENV = $(UV) venv --quiet --python $(PYTHON)
INSTALL = $(UV) pip install --quiet --python $(BIN)/python
else
NEW_VENV = $(PYTHON) -m venv
INSTALL = $(BIN)/python -m pip install --quiet
endif
# The tests that lean most on the libraries, and so are repeated on other versions of them.
PORTABILITY = tests/data tests/storage tests/model tests/solvers tests/engine \
	tests/emfs/test_against_dense.py tests/estimators/test_tables.py tests/cluster/test_checks.py \
	tests/cluster/test_waiting.py tests/serving/test_onnx.py \
	tests/estimators/test_correct.py tests/estimators/test_other_columns.py \
	tests/report/test_regression.py tests/test_examples.py tests/test_public_interface.py

.PHONY: demo docs test test-cluster test-install test-oldest test-portability lint clean

demo: $(VENV)/.runtime
	$(BIN)/emfs demo

# The reference pages, from the docstrings and the commands' help.
docs: $(VENV)/.runtime
	$(BIN)/python docs/generate.py

test: $(VENV)/.dev
	$(BIN)/pytest $(PYTEST_FLAGS)

# Network namespaces, S3 and SLURM. Needs root, and cluster/install-test-tools.sh.
test-cluster: $(VENV)/.dev
	$(BIN)/pytest cluster/tests

# Installs a built wheel and a git URL outside the checkout, and runs the demo from each.
test-install: $(VENV)/.dev
	.ci/install-check $(BIN)/python

test-portability: $(VENV)/.dev
	$(BIN)/pytest $(PYTEST_FLAGS) $(PORTABILITY)

# On the lowest version of each dependency that pyproject.toml allows. Those versions call
# deprecated parts of their own, newer dependencies.
test-oldest: .venv-oldest/.ready
	.venv-oldest/bin/pytest $(PYTEST_FLAGS) -W ignore::DeprecationWarning $(PORTABILITY)

.venv-oldest/.ready: $(VENV)/.dev
	$(BIN)/python .ci/oldest.py > $(VENV)/oldest.txt
	$(MAKE) .venv-oldest/.dev VENV=.venv-oldest PIP_FLAGS="--constraint $(VENV)/oldest.txt" EXTRAS=test
	touch $@

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv .venv-* build dist emfs-demo

$(BIN)/python:
	$(NEW_VENV) $(VENV)

$(VENV)/.runtime: pyproject.toml | $(BIN)/python
	$(INSTALL) $(PIP_FLAGS) --editable .
	touch $@

EXTRAS ?= dev
$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) $(PIP_FLAGS) --editable ".[$(EXTRAS)]"
	touch $@ $(VENV)/.runtime
