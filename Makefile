JOBS ?= $(shell nproc)
BUILD = cmake --build --preset release --parallel $(JOBS) --target
MAKEFLAGS += --no-print-directory

.PHONY: all run test lint format bench clean

all: build/Makefile
	$(BUILD) minirt_command

test: build/Makefile
	$(BUILD) all
	ctest --preset release --parallel $(JOBS)

run lint format bench: build/Makefile
	$(BUILD) $@

clean:
	rm -rf build

build/Makefile:
	cmake --preset release
