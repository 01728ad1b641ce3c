JOBS ?= $(shell nproc)
BUILD = cmake --build --preset release --parallel $(JOBS) --target
MAKEFLAGS += --no-print-directory

.PHONY: all run test lint format bench models test-models package-test clean

all: build/Makefile
	$(BUILD) minirt_command

test: build/Makefile
	$(BUILD) all
	ctest --preset release --parallel $(JOBS)

# All but `run` pass on ARGS, as in `make lint ARGS=core/axes.h`.
run lint format bench models test-models package-test: build/Makefile
	$(BUILD) $@

clean:
	rm -rf build

build/Makefile:
	cmake --preset release
