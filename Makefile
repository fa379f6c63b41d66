# Each target sets up what is missing, builds, and then does its job.
ENV := scripts/with-env
# A file that includes LibTorch takes the compiler up to 2 GB.
JOBS ?= $(shell n=$$(nproc); echo $$((n < 8 ? n : 8)))

# On the disk that `make bench` is to time.
BENCH_DIR ?= build

SEED ?= 1

# For the targets that end in shared-fs: gluster, moosefs or nfs.
FS ?= gluster

# Tests have more ranks than cores. One that yields while it waits stays runnable, and so takes a
# core from those that have work. Benchmarks keep Open MPI's default.
test test-slurm test-sanitized test-system test-packages test-wheel test-shared-fs test-nfs \
  test-archive test-data torture torture-shared-fs torture-local: \
  export OMPI_MCA_threads_pthreads_yield_strategy = nanosleep
# Images often set this, and each of the tests' many processes would then compile the package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build wheel toolchain test test-slurm test-sanitized test-system test-packages test-weights \
  test-programs test-data test-shared-fs test-nfs torture torture-shared-fs lint format demo bench \
  test-wheel bench-shared-fs bench-wheel bench-data bench-lora bench-goodput bench-shapes \
  test-archive torture-local docs clean

build: build/build.ninja
	@$(ENV) cmake --build build --parallel $(JOBS)

# For Python 3.12 and later. An older PYTHON_VERSION gets a wheel of its own.
wheel:
	scripts/build-wheel $(PYTHON_VERSION)

toolchain:
	@scripts/create-toolchain

# A unity build halves the time of a first build, and of clang-tidy. Only the pinned compiler's
# warnings are errors.
build/build.ninja: environment.yml requirements.txt | toolchain
	$(ENV) cmake -S . -B build -G Ninja -DCMAKE_UNITY_BUILD=ON -DRELIGHT_WITH_PYTHON=ON \
	  -DRELIGHT_WARNINGS_AS_ERRORS=$$(test -d .toolchain/conda-meta && echo ON || echo OFF)
	@touch $@

test: build
	$(ENV) ctest --test-dir build --parallel 3 --output-on-failure --no-tests=error $(CTEST_FLAGS)

# Needs root.
test-slurm: build
	$(ENV) scripts/test-slurm

# These need root too.
test-shared-fs: build
	HOST_COUNT=4 $(ENV) scripts/on-shared-fs $(FS) python -m pytest -q -p no:cacheprovider tests/shared_fs

test-nfs:
	$(MAKE) test-shared-fs FS=nfs

test-sanitized: toolchain
	$(ENV) scripts/test-sanitized
	$(ENV) scripts/fuzz 10

# The core, on the system's compiler, MPI and HDF5.
test-system: build
	scripts/install-system-packages
	scripts/test-stack system -DCMAKE_CXX_FLAGS_RELEASE=-O1

test-archive: build
	$(ENV) python -m pytest -q tests/packages -k cpack

# This builds the core four times more.
test-packages: build
	$(ENV) python -m pytest -q tests/packages
	scripts/install-system-packages
	scripts/test-without-mpi

test-wheel: build
	$(ENV) scripts/with-wheel "$(CURDIR)/scripts/test-wheel"

test-weights: build
	$(ENV) python -m pytest -q tests/real_weights

test-programs: build
	RELIGHT_SEED=$(SEED) RELIGHT_PROGRAMS=1000 $(ENV) python -m pytest -q -s tests/python/test_python_random_programs.py

test-data: build
	RELIGHT_SEED=$(SEED) RELIGHT_SEQUENCES=200 RELIGHT_LOG=warning $(ENV) scripts/mpirun-local 4 \
	  python -m mpi4py -m pytest -q -x -p no:cacheprovider mpi_tests/python/test_data.py

torture: build
	$(ENV) python tests/torture/torture.py --seed $(SEED)
	$(ENV) scripts/fuzz 600 $(SEED)

torture-shared-fs: build
	$(ENV) scripts/on-shared-fs $(FS) python tests/shared_fs/campaign.py --seed $(SEED)

torture-local: build
	HOST_COUNT=4 $(ENV) scripts/on-shared-fs $(FS) python tests/shared_fs/local_campaign.py --seed $(SEED)

demo: build/build.ninja
	@$(ENV) cmake --build build --parallel $(JOBS) --target relight relight-train
	@$(ENV) python examples/demo.py

bench: build/build.ninja
	@$(ENV) cmake --build build --parallel $(JOBS) --target benchmarks relight_python
	$(ENV) scripts/install-peers
	$(ENV) python benchmarks/compare.py --dir $(BENCH_DIR) $(BENCH_FLAGS)
	$(ENV) directory-bench $(BENCH_DIR)
	$(ENV) scripts/mpirun-local 2 sum-bench

bench-shared-fs: build
	$(ENV) scripts/on-shared-fs $(FS) python benchmarks/shared_fs.py

bench-goodput: build
	$(ENV) scripts/on-shared-fs $(FS) python benchmarks/goodput.py --seed $(SEED) --plot build/goodput.svg

bench-wheel: build
	$(ENV) scripts/with-wheel python "$(CURDIR)/benchmarks/wheel.py"

bench-data: build
	$(ENV) python benchmarks/data.py

bench-shapes: build
	$(ENV) python benchmarks/shapes.py --dir $(BENCH_DIR)

bench-lora: build
	$(ENV) python benchmarks/lora.py --dir $(BENCH_DIR)

docs: build
	$(ENV) scripts/build-docs

lint: build/build.ninja
	$(ENV) scripts/lint $(JOBS)

format: toolchain
	$(ENV) scripts/lint --fix

clean:
	rm -rf build
