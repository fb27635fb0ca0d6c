PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
SANITIZED := every_stage or bad_number or overflows or empty_pool or every_layer or same_fills or log_probabilities or pages_and_sums or same_pages

.PHONY: demo install-dev test test-slow test-soak lint sanitize

demo: $(VENV)/.installed
	$(BIN)/distrib train CartPole-v1

install-dev: $(VENV)/.installed-dev

test: install-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m 'not slow and not soak'

test-slow: install-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m 'slow and not soak'

test-soak: install-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal -m soak

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $$(find distrib benchmarks tests -name '*.cu' -o -name '*.cuh')
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs a GPU, compute-sanitizer, and a CUDA extra in the environment.
# cuda-bindings asks the driver for functions that it may lack, which memcheck would count as errors.
sanitize: install-dev
	for tool in 'memcheck --report-api-errors no' racecheck; do \
		compute-sanitizer --tool $$tool --error-exitcode 1 $(BIN)/python -m pytest -m gpu \
			tests/learner tests/actors tests/market/test_device.py -k "$(SANITIZED)" || exit; \
	done

$(VENV)/.installed-dev: EXTRAS := [test,lint]
$(VENV)/.installed $(VENV)/.installed-dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.$(EXTRAS)'
	$(BIN)/python -m compileall -q distrib
	touch $@
