# Shortcuts over CMake. docs/building.md describes the targets and the variables.

BUILD ?= build
CMAKE_FLAGS ?=
SETUP ?= scripts/setup
PYTHON ?= .venv/bin/python
DEVICE ?= auto
MODEL_CACHE ?= .cache/models
PACKAGE ?=

castiron := $(abspath $(BUILD))/castiron
sanitized := CC=clang-19 CXX=clang++-19 cmake -S . -G Ninja
# These two may hold any character, so recipes read them from the environment.
override MODEL := $(value MODEL)
export MODEL MODEL_CACHE

.PHONY: program everything configure test test-gpu lint format demo package release check-models bench fuzz check-threads \
        check-hosts check-windows check-arm clean
.NOTPARALLEL:

program: configure
	cmake --build $(BUILD) --target castiron_program

everything: configure
	@$(SETUP) test
	cmake $(BUILD) -DCASTIRON_PYTHON=ON -DPython_EXECUTABLE=$$($(PYTHON) -c 'import sys; print(sys.executable)')
	cmake --build $(BUILD)

configure:
	@$(SETUP) build
	@$(if $(CMAKE_FLAGS),,test -f $(BUILD)/build.ninja ||) cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS)

test: everything
	ctest --test-dir $(BUILD) --parallel $$(nproc) --output-on-failure --no-tests=error --progress
	CASTIRON=$(castiron) $(PYTHON) -m pytest

# Given an unpacked archive, it builds nothing.
test-gpu: $(if $(PACKAGE),,package)
	$(or $(PACKAGE),$(BUILD)/castiron-[0-9]*)/libexec/test-gpu

lint: everything
	@$(SETUP) lint windows
	scripts/lint $(BUILD)

format:
	@$(SETUP) lint
	scripts/lint --fix

demo: program
ifeq ($(MODEL),)
	cmake --build $(BUILD) --target classify_digits
	$(castiron) build examples/digits/digits.onnx -o $(BUILD)/demo.plan --device $(DEVICE) $(FLAGS)
	$(BUILD)/examples/classify_digits $(BUILD)/demo.plan examples/digits/held_out.txt
else
	$(castiron) build "$$MODEL" -o $(BUILD)/demo.plan --device $(DEVICE) $(FLAGS)
endif
	$(castiron) bench $(BUILD)/demo.plan --duration 1

package: configure
	cmake --build $(BUILD) --target archive

check-models: program
	@$(SETUP) models
	$(PYTHON) -m scripts.pretrained --program $(castiron) --cache "$$MODEL_CACHE" \
	    --device $(DEVICE:auto=cpu) $(MODELS)

check-hosts: everything
	@$(SETUP) hosts
	cmake --install $(BUILD) --component python --prefix $(BUILD)/site >/dev/null
	for check in onnx_backend libraries timm_families; do \
	    PYTHONPATH=$(BUILD)/site $(PYTHON) -m scripts.hosts.$$check || exit; \
	done

check-windows: program
	@$(SETUP) test windows
	BUILD=$(BUILD) PYTHON=$(PYTHON) scripts/check-windows $(FLAGS)

check-arm: program
	scripts/check-arm $(FLAGS)

release:
	scripts/release $(FLAGS)

bench: program
	@$(SETUP) models
	$(PYTHON) -m scripts.bench --program $(castiron) --models "$$MODEL_CACHE" --device $(DEVICE) $(FLAGS)

# The files that the tests write are the seeds.
fuzz: everything
	@$(SETUP) sanitize
	CASTIRON=$(castiron) $(PYTHON) -m pytest --basetemp $(BUILD)/seeds
	$(sanitized) -B $(BUILD)/fuzz -DCASTIRON_SANITIZE=address,undefined,fuzzer-no-link
	cmake --build $(BUILD)/fuzz --target fuzz
	$(PYTHON) -m scripts.fuzz --build $(BUILD)/fuzz $(FLAGS) $(BUILD)/seeds

check-threads:
	@$(SETUP) build sanitize
	$(sanitized) -B $(BUILD)/threads -DCASTIRON_SANITIZE=thread
	cmake --build $(BUILD)/threads --target compiler_tests cpu_tests
	$(BUILD)/threads/tests/compiler_tests --gtest_filter='*Threads*'
	$(BUILD)/threads/tests/cpu_tests --gtest_filter='ThreadPool*'

clean:
	cmake --build $(BUILD) --target clean
