# For using and installing spancl. Its own tests are built by Meson; see ./dev.
cmake_minimum_required(VERSION 3.24...3.31)

file(STRINGS include/spancl/version.hpp version_lines REGEX "^#define SPANCL_VERSION_[A-Z]+ [0-9]+$")
string(REGEX MATCHALL "[0-9]+" version_numbers "${version_lines}")
list(JOIN version_numbers . version)
project(spancl VERSION ${version} DESCRIPTION "Typed collectives over NCCL" LANGUAGES NONE)

option(SPANCL_WITH_NCCL "spancl::spancl links NCCL and the CUDA runtime" ON)
option(SPANCL_WITH_MPI "Define spancl::mpi, for the host backend" OFF)
option(SPANCL_WITH_YAML "Define spancl::yaml, for load_config" OFF)
option(SPANCL_WITH_TORCH "Define spancl::torch, for PyTorch's tensors and stores" OFF)
option(SPANCL_WITH_DLPACK "Define spancl::dlpack, for DLPack's tensors" OFF)
option(SPANCL_BUILD_SIMULATOR "Build spancl::simulator, which stands in for NCCL and CUDA" OFF)
option(SPANCL_INSTALL "Install the headers, the packages and spancl-report" ${PROJECT_IS_TOP_LEVEL})

# A parent that has enabled only CUDA keeps it that way.
if(NOT CMAKE_CUDA_COMPILER_LOADED)
  enable_language(CXX)
endif()

include(packaging/cmake/spanclTargets.cmake)
# Installing the headers needs no dependency: the package looks for them where it is used.
if(NOT PROJECT_IS_TOP_LEVEL)
  spancl_define_targets("${PROJECT_SOURCE_DIR}/include" problem)
  if(problem)
    message(FATAL_ERROR "${problem}")
  endif()
endif()

include(packaging/cmake/spanclAddTest.cmake)
if(SPANCL_BUILD_SIMULATOR)
  enable_language(CXX)
  include(packaging/cmake/simulator.cmake)
endif()

if(SPANCL_INSTALL)
  include(GNUInstallDirs)
  set(BINDIR "${CMAKE_INSTALL_BINDIR}")
  set(INCLUDEDIR "${CMAKE_INSTALL_INCLUDEDIR}")
  set(LIBDIR "${CMAKE_INSTALL_LIBDIR}")
  configure_file(packaging/cmake/spanclConfig.cmake.in spanclConfig.cmake @ONLY)
  configure_file(packaging/cmake/spanclConfigVersion.cmake.in spanclConfigVersion.cmake @ONLY)
  install(DIRECTORY include/spancl TYPE INCLUDE)
  install(FILES packaging/compiled/spancl.cpp DESTINATION share/spancl)
  install(PROGRAMS packaging/spancl-report TYPE BIN)
  install(DIRECTORY tools/reporting DESTINATION share/spancl PATTERN __pycache__ EXCLUDE)
  include(packaging/cmake/pkgConfig.cmake)
  _spancl_write_pkg_config(spancl.pc)
  install(FILES "${PROJECT_BINARY_DIR}/spancl.pc" DESTINATION share/pkgconfig)
  install(
    FILES
      packaging/cmake/spanclAddTest.cmake
      packaging/cmake/spanclTargets.cmake
      "${PROJECT_BINARY_DIR}/spanclConfig.cmake"
      "${PROJECT_BINARY_DIR}/spanclConfigVersion.cmake"
    DESTINATION share/cmake/spancl)
  if(SPANCL_BUILD_SIMULATOR)
    install(TARGETS spancl_sim)
  endif()
endif()
