JOBS ?= $(shell nproc)
BUILD = cmake --build --preset release --parallel $(JOBS) --target
BUILD_SANITIZED = cmake --build build/sanitize --parallel $(JOBS) --target
MAKEFLAGS += --no-print-directory

.PHONY: all run test lint format bench models test-models test-arm package-test gpu-check operators-page clean
.PHONY: sanitize fuzz

all: build/Makefile
	$(BUILD) minirt_command cuda_module python_module

test: build/Makefile
	$(BUILD) all
	ctest --preset release --parallel $(JOBS)

test-arm:
	cmake --preset arm
	cmake --build build/arm --parallel $(JOBS)
	ctest --test-dir build/arm --output-on-failure

sanitize: build/Makefile
	$(BUILD) sanitized_build
	$(BUILD_SANITIZED) all
	ctest --test-dir build/sanitize --parallel $(JOBS) --output-on-failure

fuzz: build/Makefile
	$(BUILD) sanitized_build
	$(BUILD_SANITIZED) fuzz

# All but `run` pass on ARGS, as in `make lint ARGS=core/axes.h`.
run lint format bench models test-models package-test: build/Makefile
	$(BUILD) $@

gpu-check operators-page: build/Makefile
	$(BUILD) $@

clean:
	rm -rf build

build/Makefile:
	cmake --preset release
