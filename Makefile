# Each target sets up what is missing, builds, and then does its job.
ENV := scripts/with-env
# A file that includes LibTorch takes the compiler up to 2 GB.
JOBS ?= $(shell n=$$(nproc); echo $$((n < 8 ? n : 8)))

# On the disk that `make bench` is to time.
BENCH_DIR ?= build

.PHONY: build toolchain test test-slurm lint format demo bench clean

build: build/build.ninja
	@$(ENV) cmake --build build --parallel $(JOBS)

toolchain:
	@scripts/create-toolchain

# A unity build halves the time of a first build, and of clang-tidy.
build/build.ninja: environment.yml | toolchain
	$(ENV) cmake -S . -B build -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
	  -DRELIGHT_WARNINGS_AS_ERRORS=ON -DCMAKE_UNITY_BUILD=ON -DRELIGHT_WITH_PYTHON=ON
	@touch $@

test: build
	$(ENV) ctest --test-dir build --parallel 3 --output-on-failure --no-tests=error

# Needs root.
test-slurm: build
	$(ENV) scripts/test-slurm

demo: build/build.ninja
	@$(ENV) cmake --build build --parallel $(JOBS) --target relight relight-train
	@$(ENV) python examples/demo.py

bench: build/build.ninja
	@$(ENV) cmake --build build --parallel $(JOBS) --target benchmarks
	$(ENV) python benchmarks/compare.py --dir $(BENCH_DIR)
	$(ENV) directory-bench $(BENCH_DIR)
	$(ENV) scripts/mpirun-local 2 sum-bench

lint: build/build.ninja
	$(ENV) scripts/lint $(JOBS)

format: toolchain
	$(ENV) scripts/lint --fix

clean:
	rm -rf build
