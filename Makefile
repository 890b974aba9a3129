PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-bounds test-integration lint bench figures

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# The product alone, without the developer tools and cloud clients. Python compiles only the files that it imports.
$(VENV)/.runnable: pyproject.toml
	@echo "Installing Isoline into $(VENV)."
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable .
	@touch $@

# Two months of hourly flow through a water pipeline, which Tecnojest s.r.l. gave to river. No setting is tuned.
demo: $(VENV)/.runnable
	$(BIN)/isoline scan $(VENV)/lib/python3*/site-packages/river/datasets/water-flow.csv --time Time --out out

test: install
	$(BIN)/python -m pytest -q

# Compiled code checks no index. With the checks on, it needs a cache of its own: Numba would reuse the other.
test-bounds: install
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(abspath $(VENV))/bounds-cache $(BIN)/python -m pytest -q tests/kernels tests/models

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# DATA is the folder of public data sets that docs/benchmarks.md describes. Without it, their rows are left out.
bench: install
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m pip install --quiet --no-deps frouros==0.9.0 tqdm
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))

figures: install
	$(BIN)/python -m benchmarks.figures

# Real servers and runners, on loopback. Needs Java 17 or later, Maven and Go.
test-integration: install .tools/kafka/.installed
	PYTHON=$(BIN)/python sh tests/integration/install-runners.sh
	sh tests/integration/install-browser.sh
	sh tests/integration/install-prometheus.sh
	$(BIN)/python -m pytest -q -m integration

.tools/kafka/.installed: tests/integration/kafka-pom.xml
	rm -rf $(@D)
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies -DoutputDirectory=$(abspath $(@D))
	touch $@
