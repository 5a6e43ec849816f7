"""conan create packaging/conan -s compiler.cppstd=20

ConanCenter has neither CUDA nor NCCL, so spancl's own CMake package finds them on the machine.
"""

import os
import re

from conan import ConanFile
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout
from conan.tools.files import copy, load


class Spancl(ConanFile):
    name = "spancl"
    description = "Typed collectives over NCCL"
    license = "Apache-2.0"
    package_type = "header-library"
    settings = "os", "arch", "compiler", "build_type"
    options = {"with_nccl": [True, False], "with_mpi": [True, False], "with_yaml": [True, False]}
    default_options = {"with_nccl": True, "with_mpi": False, "with_yaml": False}
    no_copy_source = True
    test_package_folder = "../../tests/consumers/conan"

    @property
    def _checkout(self) -> str:
        return os.path.join(self.recipe_folder, "..", "..")

    def set_version(self) -> None:
        header = load(self, os.path.join(self._checkout, "include/spancl/version.hpp"))
        self.version = ".".join(re.findall(r"#define SPANCL_VERSION_[A-Z]+ (\d+)", header))

    def export_sources(self) -> None:
        for pattern in ("CMakeLists.txt", "LICENSE", "packaging/cmake/*", "include/*"):
            copy(
                self, pattern, self._checkout, self.export_sources_folder, excludes=(".*", "build*")
            )

    def requirements(self) -> None:
        if self.options.with_mpi:
            self.requires("openmpi/[>=4.1 <6]")
        if self.options.with_yaml:
            self.requires("yaml-cpp/[>=0.7 <1]")

    def validate(self) -> None:
        check_min_cppstd(self, 20)

    def package_id(self) -> None:
        self.info.settings.clear()
        self.info.requires.clear()

    def layout(self) -> None:
        cmake_layout(self)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        for option, value in self.options.items():
            toolchain.cache_variables[f"SPANCL_{option.upper()}"] = value
        toolchain.generate()

    def build(self) -> None:
        CMake(self).configure()

    def package(self) -> None:
        CMake(self).install()
        copy(self, "LICENSE", self.source_folder, os.path.join(self.package_folder, "licenses"))

    def package_info(self) -> None:
        self.cpp_info.bindirs = []
        self.cpp_info.libdirs = []
        self.cpp_info.builddirs = ["share/cmake/spancl"]
        self.cpp_info.set_property("cmake_find_mode", "none")
