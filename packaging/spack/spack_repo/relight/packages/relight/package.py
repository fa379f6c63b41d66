from pathlib import Path

from spack.package import depends_on, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage


class Relight(CMakePackage):
    """MPI-native checkpoints of a training job's whole state, in one HDF5 file."""

    # The checkout that this recipe lies in.
    git = Path(__file__).resolve().parents[6].as_uri()

    version("main", branch="main")

    variant("torch", default=False, description="Build relight::torch")
    variant("cuda", default=False, description="Build relight::cuda")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.22:", type="build")
    depends_on("xxhash@0.8:", type="build")
    depends_on("cli11@2:", type="build")
    depends_on("nlohmann-json@3.11:", type="build")
    depends_on("mpi")
    depends_on("hdf5@1.10.8:+mpi")
    depends_on("libdeflate")
    depends_on("zlib-api")
    depends_on("py-torch@2.11:", when="+torch")
    depends_on("cuda", when="+cuda")

    def cmake_args(self) -> list[str]:
        return [
            self.define_from_variant("RELIGHT_WITH_TORCH", "torch"),
            self.define_from_variant("RELIGHT_WITH_CUDA", "cuda"),
            self.define("RELIGHT_BUILD_TESTS", False),
            self.define("CMAKE_UNITY_BUILD", True),
        ]
