# make run     builds the library and runs top-k on the best device present
# make test    also builds the Python package, and runs the tests
# make test-all also runs the long sweeps, which compile every GPU kernel's variants
# make test-arm cross-builds for aarch64, and runs the CPU kernels' C tests under qemu
# make test-arm-release does so with the release's optimisation, which compiles for minutes
# make test-torch runs the PyTorch tests on the oldest and newest releases supported; it downloads them
# make test-transformers runs the tests of whole models on the oldest and newest Transformers supported
# make lint    the formatters' checks, the include rule, the linters and the type checker
# make fuzz    fuzzes the .npy reader for FUZZ_SECONDS; needs Clang with libFuzzer
# make bench   the benchmark; pass its options in ARGS
# make install into PREFIX
# make packaging builds and tries the sdist, the wheel and the installed library; it downloads packages

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
PYTHON ?= python3
CLANG ?= clang
FUZZ_SECONDS ?= 240
MAKEFLAGS += --no-print-directory

# PYTHON is used as it is if it has the test packages. Otherwise they go into .venv.
has_packages = $(shell $(PYTHON) -c 'import importlib.util as u; print(all(map(u.find_spec, \
	"numpy ml_dtypes jax scipy torch torch_geometric transformers compressed_tensors llguidance pytest xdist hypothesis".split())))' 2>/dev/null)
venv_python = $(CURDIR)/.venv/bin/python
test_python := $(if $(filter True,$(has_packages)),$(shell command -v $(PYTHON)),$(venv_python))
test_packages := $(if $(filter $(venv_python),$(test_python)),.venv/test-packages)

c_files = $(shell find src include cli python tests examples bench -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp')

stage = $(CURDIR)/tools/stage
ctest = ctest -j $(JOBS) --output-on-failure

.PHONY: run library build test test-all test-arm test-arm-release test-torch test-transformers sanitize fuzz lint lint-c lint-python bench install packaging clean

run: library
	@$(BUILD)/bin/rowfold info
	@$(BUILD)/example_topk

library:
	@cmake -S . -B $(BUILD) --log-level=WARNING
	@cmake --build $(BUILD) -j $(JOBS)

build: $(test_packages)
	cmake -S . -B $(BUILD) -DROWFOLD_PYTHON=ON -DROWFOLD_TESTS=ON -DPython_EXECUTABLE=$(test_python)
	$(stage) build cmake --build $(BUILD) -j $(JOBS)

test: ctest_options = -LE sweep
test test-all: build sanitize
	cd $(BUILD) && $(stage) "C tests" $(ctest) $(ctest_options)
	ROWFOLD_BUILD_DIR=$(BUILD) $(stage) "Python tests" $(test_python) -m pytest -q -n $(JOBS) --dist worksteal

# The quick build keeps the pass in which GCC would contract a multiply and an add. The digests are
# written by test_exact_results.
test-arm: arm_options = -DCMAKE_C_FLAGS_RELEASE="-O1 -fexpensive-optimizations -DRFI_UNSPECIALISED"
test-arm test-arm-release:
ifeq ($(shell uname -m),x86_64)
	cmake -S . -B $(BUILD) -DROWFOLD_TESTS=ON
	cmake --build $(BUILD) -j $(JOBS) --target test_exact_results
	cd $(BUILD) && $(ctest) -R '^exact_results$$'
	cmake -S . -B $(BUILD)/$@ -DCMAKE_TOOLCHAIN_FILE=$(CURDIR)/cmake/Aarch64.cmake -DROWFOLD_TESTS=ON $(arm_options)
	$(stage) "Arm build" cmake --build $(BUILD)/$@ -j $(JOBS) --target kernel_tests
	cd $(BUILD)/$@ && $(stage) "Arm tests" $(ctest) -L kernels
	diff $(BUILD)/exact-digests.txt $(BUILD)/$@/exact-digests.txt
else
	@echo "$@ needs an x86-64 machine to compare with. On Arm, make test runs the NEON kernels."
endif

# Each release has an environment of its own. The extension is the same for all.
test-torch: test-torch-oldest test-torch-newest
test-torch-%: build
	test -x $(BUILD)/torch-$*/bin/python || $(PYTHON) -m venv $(BUILD)/torch-$*
	$(BUILD)/torch-$*/bin/python -m pip install --quiet -r requirements/torch-$*.txt
	ROWFOLD_BUILD_DIR=$(BUILD) $(BUILD)/torch-$*/bin/python -m pytest -q tests/frameworks/test_torch*.py \
		tests/frameworks/test_flags.py tests/frameworks/test_capture.py $(ARGS)

test-transformers: test-transformers-oldest test-transformers-newest
test-transformers-%: build
	test -x $(BUILD)/transformers-$*/bin/python || $(PYTHON) -m venv $(BUILD)/transformers-$*
	$(BUILD)/transformers-$*/bin/python -m pip install --quiet --upgrade -r requirements/transformers-$*.txt
	ROWFOLD_BUILD_DIR=$(BUILD) $(BUILD)/transformers-$*/bin/python -m pytest -q tests/models $(ARGS)

# The driver cannot start under a sanitizer, so the GPUs are hidden. The tests of plans and the other
# long ones named here start no thread, so they cannot race.
sanitize: sanitize-address,undefined sanitize-thread
sanitize-thread: excluded = -E '_plans$$|^(cast|overlap|sample_weights)$$'
sanitize-%:
	cmake -S . -B $(sanitized) -DROWFOLD_TESTS=ON -DROWFOLD_SANITIZE=$*
	$(stage) "$* build" cmake --build $(sanitized) -j $(JOBS)
	cd $(sanitized) && CUDA_VISIBLE_DEVICES= $(stage) "$* tests" $(ctest) -L host $(excluded)
sanitized = $(BUILD)/$(subst $(comma),-,$@)
comma = ,

# The corpus is kept from run to run, and an input that fails is saved beside it.
fuzz:
	cmake -S . -B $(BUILD)/fuzz -DCMAKE_C_COMPILER=$(CLANG) -DROWFOLD_TESTS=ON \
		-DROWFOLD_SANITIZE=fuzzer-no-link,address,undefined
	cmake --build $(BUILD)/fuzz -j $(JOBS) --target fuzz_npy
	mkdir -p $(BUILD)/fuzz/corpus
	$(BUILD)/fuzz/tests/fuzz/fuzz_npy $(BUILD)/fuzz/corpus tests/fuzz/seeds -dict=tests/fuzz/npy.dict \
		-max_len=512 -max_total_time=$(FUZZ_SECONDS) -artifact_prefix=$(BUILD)/fuzz/

# mypy takes one core, so it runs beside clang-tidy.
lint: build .venv/lint-packages
	$(stage) lint $(MAKE) -j 2 lint-python lint-c

lint-python:
	.venv/bin/ruff format --check .
	.venv/bin/ruff check .
	$(stage) mypy .venv/bin/mypy --python-executable $(test_python)

lint-c:
	@$(stage) clang-format .venv/bin/clang-format --dry-run --Werror $(c_files)
	$(PYTHON) tools/check_includes.py src
	@printf '%s\n' $(filter %.c,$(c_files)) | \
		$(stage) clang-tidy xargs -P $(JOBS) -n 1 .venv/bin/clang-tidy --quiet -p $(BUILD)
	$(if $(wildcard $(BUILD)/test-arm),.venv/bin/clang-tidy --quiet -p $(BUILD)/test-arm $(arm_files))

# These reach all the code that is only for Arm. They are linted once test-arm has their commands.
arm_files = src/cpu/pool.c src/cpu/real_chunk.c

bench: build
	PYTHONPATH=$(BUILD)/python $(test_python) -m bench $(ARGS)

install: library
	cmake --install $(BUILD) --prefix $(PREFIX)

packaging: .venv/packaging-packages
	$(venv_python) -m pytest --noconftest tests/packaging/check_packaging.py $(ARGS)

clean:
	rm -rf $(BUILD)

.venv/%-packages: requirements/%.txt
	test -x $(venv_python) || $(PYTHON) -m venv .venv
	$(stage) "install of $<" $(venv_python) -m pip install --quiet -r $<
	touch $@
