# The toolchain that `make` creates in .toolchain/. Python, PyTorch, NumPy and h5py are the
# tests' oracles; PyTorch also brings LibTorch.
name: relight
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=14.4
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - openmpi=5.0.11
  - hdf5=1.14.6=mpi_openmpi*
  - pytorch=2.14.1=cpu*
  - libdeflate=1.26
  - zlib=1.3
  - nlohmann_json=3.12
  - xxhash=0.8
  - cli11=2.7
  - gtest=1.17
  - gmock=1.17
  - python=3.13
  - numpy=2.5
  - h5py=3.16=mpi_openmpi*
  - mpi4py=4.1
  - nanobind=2.12
  - scikit-build-core=1.1
  - python-build=1.6
  - pip=26.2
  - fio=3.41
  - pytest=9.1
  - clang-22=22.1  # for the builtin headers that clang-tidy needs
  - clang-tools=22.1
  - compiler-rt=22.1  # libFuzzer
  - ruff=0.16
  - mypy=1.20
  - shellcheck=0.11
  - pip:
      - accelerate==1.16.0
      - datasets==5.2.0
      - lightning==2.6.6
      - peft==0.22.0
      - safetensors==0.8.0
      - torchdata==0.11.0
      - transformers==5.27.1
