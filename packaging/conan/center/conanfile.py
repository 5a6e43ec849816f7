import os
import runpy

from conan import ConanFile
from conan.errors import ConanInvalidConfiguration
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout
from conan.tools.files import copy, get, rmdir
from conan.tools.scm import Version

required_conan_version = ">=2.1"


class SpanclConan(ConanFile):
    name = "spancl"
    description = "Typed collectives over NCCL, with a host backend over MPI"
    license = "Apache-2.0"
    url = "https://github.com/conan-io/conan-center-index"
    homepage = "@HOMEPAGE@"
    topics = ("nccl", "cuda", "mpi", "collectives", "distributed", "header-only")
    package_type = "header-library"
    settings = "os", "arch", "compiler", "build_type"
    options = {
        "with_nccl": [True, False],
        "with_mpi": [True, False],
        "with_yaml": [True, False],
        "build_simulator": [True, False],  # against this machine's CUDA and NCCL headers
    }
    default_options = {
        "with_nccl": True,
        "with_mpi": False,
        "with_yaml": False,
        "build_simulator": False,
    }
    no_copy_source = True

    def layout(self) -> None:
        cmake_layout(self, src_folder="src")

    def requirements(self) -> None:
        # ConanCenter has neither CUDA nor NCCL, so they come from the machine.
        if self.options.with_mpi:
            self.requires("openmpi/[>=4.1 <6]")
        if self.options.with_yaml:
            self.requires("yaml-cpp/[>=0.7 <1]")
        if self.options.build_simulator:
            for decompressor in ("zstd/[>=1.5 <2]", "lz4/[>=1.9 <2]"):
                self.requires(decompressor, transitive_headers=False, transitive_libs=False)

    def package_id(self) -> None:
        # The options stay, because the CMake package records them.
        if not self.info.options.build_simulator:
            self.info.settings.clear()
            self.info.requires.clear()

    def validate(self) -> None:
        if self.settings.os != "Linux":
            raise ConanInvalidConfiguration(f"{self.ref} supports only Linux")
        if self.settings.compiler == "gcc" and Version(self.settings.compiler.version) < "11":
            raise ConanInvalidConfiguration(f"{self.ref} needs g++ 11 or later")
        check_min_cppstd(self, 20)

    def source(self) -> None:
        get(self, **self.conan_data["sources"][self.version], strip_root=True)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        for option, value in self.options.items():
            toolchain.cache_variables[f"SPANCL_{option.upper()}"] = value
        toolchain.generate()

    def build(self) -> None:
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def package(self) -> None:
        CMake(self).install()
        rmdir(self, os.path.join(self.package_folder, "share", "pkgconfig"))
        copy(self, "LICENSE", self.source_folder, os.path.join(self.package_folder, "licenses"))
        tools = os.path.join(self.source_folder, "tools")
        copy(self, "locate.py", tools, os.path.join(self.package_folder, "res"))

    def package_info(self) -> None:
        # A header library's programs are not otherwise put on the consumer's path.
        self.buildenv_info.append_path("PATH", os.path.join(self.package_folder, "bin"))
        self.runenv_info.append_path("PATH", os.path.join(self.package_folder, "bin"))
        self.cpp_info.libdirs = []
        self.cpp_info.system_libs = ["pthread"]

        # CMake uses spancl's own package, which finds CUDA and NCCL and defines spancl::compiled.
        self.cpp_info.builddirs = ["share/cmake/spancl"]
        self.cpp_info.set_property("cmake_find_mode", "none")

        # The rest is for the other generators.
        variables = {"compiled_source": "${prefix}/share/spancl/spancl.cpp"}
        self.cpp_info.set_property("pkg_config_custom_content", variables)
        if self.options.with_nccl:
            self._add_cuda_and_nccl()

    def _add_cuda_and_nccl(self) -> None:
        locate = runpy.run_path(os.path.join(self.package_folder, "res", "locate.py"))
        toolkit = locate["find_toolkit"]()
        nccl = toolkit and locate["find_nccl"](toolkit)
        if not nccl:  # Not an error, because a CMake project may name their folders itself.
            self.output.warning("CUDA or NCCL was not found: set CUDA_HOME and NCCL_ROOT")
            self.cpp_info.system_libs += ["nccl", "cudart"]
            return
        # As flags, because CMakeToolchain would prefer includedirs and libdirs to the user's own.
        flags = locate["flags"](toolkit, nccl)
        self.cpp_info.cxxflags = flags["pkg_config_cflags"]
        self.cpp_info.exelinkflags = flags["pkg_config_libs"]
        self.cpp_info.sharedlinkflags = flags["pkg_config_libs"]
