PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
KERNELS = $(shell find fastelrl/_kernels -name '*.pyx' -o -name '*.px[di]')

.PHONY: demo test lint test-checked test-lowest test-install bench peers

demo: $(VENV)/installed
	$(BIN)/fastelrl reproduce --out results

# The tests' matrices are small, and BLAS threads that spin slow a busy machine.
test: $(VENV)/installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest

lint: $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# The tests again, in a copy built with index checks in Cython and Numba, and with more examples.
test-checked: $(VENV)/installed
	rm -rf build/checked && mkdir -p build/checked
	git ls-files -co --exclude-standard | tar -cT - | tar -xC build/checked
	cd build/checked && export PYTHONPATH=. FASTELRL_BOUNDSCHECK=1 NUMBA_BOUNDSCHECK=1 \
	&& $(abspath $(BIN))/python setup.py -q build_ext --inplace \
	&& $(abspath $(BIN))/python -m pytest --hypothesis-profile thorough

# The tests in a copy that is built and run with the lowest versions that pyproject.toml allows.
test-lowest:
	rm -rf build/lowest && mkdir -p build/lowest
	git ls-files -co --exclude-standard | tar -cT - | tar -xC build/lowest
	cd build/lowest && $(PYTHON) -m venv .venv && .venv/bin/pip install --quiet uv \
	&& .venv/bin/uv pip install --quiet --python .venv --resolution lowest-direct \
		--upgrade --requirement pyproject.toml --extra test \
	&& .venv/bin/python setup.py -q build_ext --inplace \
	&& PYTHONPATH=. OPENBLAS_NUM_THREADS=1 .venv/bin/python -m pytest

test-install: $(VENV)/installed
	bash tests/install.sh $(abspath $(BIN))/python

bench: $(VENV)/installed-bench
	$(BIN)/pytest benchmarks

peers: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.peers --write docs/performance.md $(if $(DATA),--data $(DATA))

$(VENV)/installed: pyproject.toml setup.py $(KERNELS)
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[test,lint]"
	touch $@

$(VENV)/installed-bench: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[bench]"
	touch $@
