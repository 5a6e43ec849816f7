"""Each way of using spancl builds outside the checkout, and its program runs on two ranks."""

from __future__ import annotations

import functools
import json
import shutil
from pathlib import Path

from checks import package_managers, simulator
from checks.step import CheckError, Steps, fail_saying, succeed
from checks.workshop import Workshop
from developing import needs
from developing.project import quietly
from version import version

CMAKE = needs.Need(
    "cmake", ["cmake"], "apt install cmake", lambda: needs.version_of("cmake") >= (3, 24), ["cmake"]
)
MAKE = needs.program("make", "apt install make")


def _plain(shop: Workshop, name: str) -> None:
    tools, app = shop.tools, shop.scratch / f"plain-{name}"
    arguments = [f"-I{shop.repository}/include", str(shop.projects / "app.cpp"), "-o", str(app)]
    if name == "nvcc":
        libraries = [flag for flag in tools.gpu_libraries if not flag.startswith("-Wl,")]
        succeed(*tools.nvcc(), "-cudart=shared", *arguments, *libraries)
    else:
        compiler = tools.clang if name == "clang++" else tools.cxx
        succeed(compiler, "-std=c++20", *tools.gpu_includes, *arguments, *tools.gpu_libraries)
    shop.run_on_two_ranks(app)


def _meson_subproject(shop: Workshop) -> None:
    project = shop.projects / "meson_subproject"
    shop.add_submodule(project, "subprojects/spancl")
    succeed("meson", "setup", "--wrap-mode=nodownload", "build", cwd=project)
    targets = json.loads(succeed("meson", "introspect", "--targets", "build", cwd=project))
    if [each["name"] for each in targets if each["build_by_default"]] != ["app", "compiled_app"]:
        raise CheckError(f"the subproject should build nothing, but the targets are {targets}")
    succeed("meson", "configure", "build", "-Dspancl:simulator=true", cwd=project)
    succeed("ninja", "-C", "build", "-j1", cwd=project)
    for app in ("app", "compiled_app"):
        shop.run_on_two_ranks(project / "build" / app, next(project.rglob("libspancl_sim.so")))
    simulator.from_meson(shop, project / "build")


def _cmake_subdirectory(shop: Workshop) -> None:
    shop.add_submodule(shop.projects / "cmake_subdirectory", "spancl")
    app = shop.cmake("cmake_subdirectory", "-DSPANCL_BUILD_SIMULATOR=ON")
    shop.run_on_two_ranks(app, app.parent / "spancl/libspancl_sim.so")
    simulator.from_cmake(shop, app.parent)


def _cmake_fetchcontent(shop: Workshop) -> None:
    shop.run_on_two_ranks(shop.cmake("cmake_fetchcontent", f"-DSPANCL_URL={shop.url}"))


def _install_and_move(shop: Workshop) -> Path:
    build, prefix = shop.scratch / "install-build", shop.scratch / "prefix"
    quietly("meson", "setup", build, shop.repository, "-Dtests=false", f"--prefix={prefix}")
    quietly("meson", "install", "-C", build)
    return prefix.rename(shop.scratch / "moved-prefix")


def _pkg_config(shop: Workshop, prefix: Path) -> None:
    env = {"PKG_CONFIG_PATH": str(prefix / "share/pkgconfig")}
    succeed("pkg-config", f"--exact-version={version()}", "spancl", env=env)
    succeed("make", "compiled_app", cwd=shop.projects / "pkg_config", env=env)
    shop.run_on_two_ranks(shop.projects / "pkg_config/compiled_app")


def _cmake_install(shop: Workshop, meson_prefix: Path) -> None:
    """It installs the same report as Meson, and a pkg-config file that builds a program."""
    build, prefix = shop.scratch / "cmake-install", shop.scratch / "cmake-prefix"
    succeed("cmake", "-GNinja", "-S", shop.repository, "-B", build)
    succeed("cmake", "--install", build, "--prefix", prefix)
    prefix = prefix.rename(shop.scratch / "moved-cmake-prefix")
    for each in (prefix, meson_prefix):
        shop.run_report(each / "bin/spancl-report")
    env = {"PKG_CONFIG_PATH": str(prefix / "share/pkgconfig")}
    flags = succeed("pkg-config", "--cflags", "--libs", f"spancl = {version()}", env=env).split()
    succeed(shop.tools.cxx, "-std=c++20", shop.projects / "app.cpp", *flags, "-o", build / "app")
    shop.run_on_two_ranks(build / "app")


def _find_package(shop: Workshop, prefix: Path, project: str) -> None:
    app = shop.cmake(project, f"-DCMAKE_PREFIX_PATH={prefix}")
    if project == "host_only":
        shop.run_under_mpirun(app)
    else:
        shop.run_on_two_ranks(app)
    if project == "cmake_package":
        shop.run_on_two_ranks(app.with_name("compiled_app"))


def _cuda_only(shop: Workshop, name: str, *options: str) -> None:
    shutil.copytree(shop.projects / "cuda_only", shop.projects / name)
    nvcc = shop.tools.toolkit.root / "bin/nvcc"
    shop.run_on_two_ranks(shop.cmake(name, f"-DCMAKE_CUDA_COMPILER={nvcc}", *options))


def _load_nccl(shop: Workshop, prefix: Path) -> None:
    app = shop.cmake("load_nccl", f"-DCMAKE_PREFIX_PATH={prefix}")
    if "libnccl" in succeed("readelf", "--dynamic", app):
        raise CheckError(f"{app} should not link NCCL")
    shop.run_on_two_ranks(app)


def _mixing_load_nccl(shop: Workshop) -> None:
    """Nothing passes between files that differ in the macro, as an argument or as a result."""
    tools, folder = shop.tools, shop.scratch / "mixed"
    folder.mkdir()
    header = "#include <spancl/nccl/device_buffer.hpp>\nusing ints = spancl::device_buffer<int>;\n"
    flags = ["-std=c++20", f"-I{shop.repository}/include", *tools.gpu_includes]
    (folder / "a.cpp").write_text(header + "ints make() { return {}; } void take(ints&) {}")
    (folder / "b.cpp").write_text(
        header + "ints make(); void take(ints&); int main() {\nints made = make(); take(made); }"
    )
    succeed(tools.cxx, *flags, "-c", folder / "a.cpp", "-o", folder / "a.o")
    succeed(tools.cxx, *flags, "-DSPANCL_LOAD_NCCL", "-c", folder / "b.cpp", "-o", folder / "b.o")
    link = [tools.cxx, f"{folder}/a.o", f"{folder}/b.o", f"-o{folder}/app", *tools.gpu_libraries]
    for missing in ("make[abi:SPANCL_LOAD_NCCL]", "::with_SPANCL_LOAD_NCCL"):
        fail_saying(missing, *link)


def _finding_nccl(shop: Workshop, prefix: Path) -> None:
    """A copy laid out as a wheel is used when pointed at, and an empty folder gets advice."""
    wheel, empty = shop.scratch / "site/nvidia/nccl", shop.scratch / "empty"
    for folder in (wheel / "include", wheel / "lib", empty):
        folder.mkdir(parents=True)
    (wheel / "lib/libnccl.so.2").symlink_to(shop.tools.nccl.file)
    (wheel / "include/nccl.h").write_text('#error "the chosen nccl.h"\n')

    meson = [
        "meson",
        "setup",
        "-Dtests=false",
        str(shop.scratch / "nccl-meson"),
        str(shop.repository),
    ]
    fail_saying("-Dnccl_root=DIR", *meson, f"-Dnccl_root={empty}")
    succeed(*meson, f"-Dnccl_root={wheel}")
    flags = succeed("pkg-config", "--cflags", shop.scratch / "nccl-meson/packaging/spancl.pc")
    fail_saying(
        "the chosen nccl.h",
        shop.tools.cxx,
        "-E",
        *flags.split(),
        "-xc++",
        "/dev/null",
        "-include",
        "nccl.h",
    )

    build = shop.scratch / "nccl-cmake"
    cmake = ["cmake", "-GNinja", "-S", str(shop.projects / "cmake_package"), "-B", str(build)]
    cmake += [f"-DCMAKE_PREFIX_PATH={prefix}"]
    fail_saying("-DNCCL_ROOT=DIR", *cmake, f"-DNCCL_ROOT={empty}")
    succeed(*cmake, f"-DNCCL_ROOT={wheel}", "-DCMAKE_CXX_FLAGS=-Wfatal-errors")
    fail_saying("the chosen nccl.h", "cmake", "--build", build)


def steps(scratch: Path) -> Steps:
    needs.provide(CMAKE, MAKE)
    shop = Workshop(scratch)
    prefix = _install_and_move(shop)
    step = functools.partial
    return {
        "Meson subproject": step(_meson_subproject, shop),
        "CMake add_subdirectory": step(_cmake_subdirectory, shop),
        "CMake FetchContent": step(_cmake_fetchcontent, shop),
        "Conan, from the checkout": step(package_managers.conan_from_checkout, shop),
        "Conan, from a release, with Meson": step(package_managers.conan_from_release, shop),
        "vcpkg, from the checkout": step(package_managers.vcpkg_from_checkout, shop),
        "vcpkg, from a release": step(package_managers.vcpkg_from_release, shop),
        **{f"plain {name}": step(_plain, shop, name) for name in ("nvcc", "g++", "clang++")},
        "pkg-config, moved prefix": step(_pkg_config, shop, prefix),
        "cmake --install, and the report": step(_cmake_install, shop, prefix),
        "find_package, moved prefix": step(_find_package, shop, prefix, "cmake_package"),
        "CUDA alone, add_subdirectory": step(
            _cuda_only, shop, "cuda_a", f"-DSPANCL_DIR={shop.repository}", "-DSPANCL_TARGET=spancl"
        ),
        "CUDA alone, find_package": step(
            _cuda_only, shop, "cuda_b", f"-DCMAKE_PREFIX_PATH={prefix}", "-DSPANCL_TARGET=compiled"
        ),
        "NCCL loaded at run time": step(_load_nccl, shop, prefix),
        "files that differ in SPANCL_LOAD_NCCL": step(_mixing_load_nccl, shop),
        "C++17 program": step(_find_package, shop, prefix, "cxx17"),
        "host backend alone": step(_find_package, shop, prefix, "host_only"),
        "no simulator installed": step(simulator.missing_from, shop, prefix),
        "finding NCCL": step(_finding_nccl, shop, prefix),
    }
