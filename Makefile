PYTHON ?= python3
VENV ?= .venv
BIN = $(abspath $(VENV))/bin
KERNELS = $(shell find fastelrl/_kernels -name '*.pyx' -o -name '*.px[di]')
# The tests' matrices are small, so they run in several processes with one BLAS thread each.
PYTEST = OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal
# Copies the working tree to build/NAME and enters it, for a build with other settings.
in_copy = rm -rf build/$1 && mkdir -p build/$1 \
	&& git ls-files -co --exclude-standard | tar -cT - | tar -xC build/$1 \
	&& cd build/$1 && export PYTHONPATH=$$PWD

.PHONY: demo test test-slow lint test-checked test-sanitized test-lowest test-install bench peers

demo: $(VENV)/with-plot
	$(BIN)/fastelrl reproduce --out results

test: $(VENV)/with-test
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/with-test
	$(PYTEST) -m slow

lint: $(VENV)/with-test $(VENV)/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# With index checks in Cython and Numba, and with more examples.
test-checked: $(VENV)/with-test
	$(call in_copy,checked) FASTELRL_BOUNDSCHECK=1 NUMBA_BOUNDSCHECK=1 \
	&& $(BIN)/python setup.py -q build_ext --inplace \
	&& $(PYTEST) -m "not slow" --hypothesis-profile thorough

# Under GCC's AddressSanitizer, which also checks the kernels that use pointers.
test-sanitized: $(VENV)/with-test
	$(call in_copy,sanitized) ASAN_OPTIONS=detect_leaks=0 \
	&& CC="gcc -fsanitize=address" $(BIN)/python setup.py -q build_ext --inplace \
	&& LD_PRELOAD=$$(gcc -print-file-name=libasan.so) $(PYTEST) -m "not slow" \
		tests/planning tests/mdp tests/ella tests/lifelong/test_mbelrl.py

# Built and run with the lowest versions that pyproject.toml allows.
test-lowest: BIN = .venv/bin
test-lowest:
	$(call in_copy,lowest) && $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv \
	&& $(BIN)/uv pip install --quiet --python .venv --resolution lowest-direct \
		--upgrade --requirement pyproject.toml --extra test \
	&& $(BIN)/python setup.py -q build_ext --inplace \
	&& $(PYTEST)

test-install: $(VENV)/with-test
	bash tests/install.sh $(BIN)/python

bench: $(VENV)/with-bench
	$(BIN)/pytest benchmarks

peers: $(VENV)/with-bench
	$(BIN)/python -m benchmarks.peers --write docs/performance.md $(if $(DATA),--data $(DATA))

$(VENV)/compiled: pyproject.toml setup.py $(KERNELS)
	@test -d $(VENV) || { echo "Creating $(VENV)"; $(PYTHON) -m venv $(VENV); }
	@echo "Compiling the kernels and installing what they depend on, which takes about a minute"
	@$(BIN)/pip install --quiet --editable .
	@touch $@

# Adds an extra of pyproject.toml to the installed package, which is not compiled again.
$(VENV)/with-%: $(VENV)/compiled
	@echo "Installing the extra '$*'"
	@$(BIN)/pip install --quiet "fastelrl[$*]"
	@touch $@
