PYTHON ?= python3
# The stages call `python`, so the environment must come first on the path.
RUN := PATH="$(CURDIR)/.venv/bin:$$PATH" DVC_NO_ANALYTICS=1
PYTEST := $(RUN) OMP_NUM_THREADS=1 pytest --numprocesses 2 --dist loadgroup
INSTALLED := .venv/.installed

.PHONY: install repro test test-all lint bench results

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

repro: $(INSTALLED)
	$(RUN) dvc repro

lint: $(INSTALLED)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

test: lint
	$(PYTEST) -m 'not slow'

test-all: lint
	$(PYTEST)

bench: $(INSTALLED)
	$(RUN) python -m benchmarks.guard
	$(RUN) python -m benchmarks.scaling

results: $(INSTALLED)
	$(RUN) python -m benchmarks.tables
