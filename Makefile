PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-integration lint bench figures

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/isoline run configs/shuttle.yaml

test: install
	$(BIN)/python -m pytest -q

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
	$(BIN)/python -m pytest -q -m integration

.tools/kafka/.installed: tests/integration/kafka-pom.xml
	rm -rf $(@D)
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies -DoutputDirectory=$(abspath $(@D))
	touch $@
