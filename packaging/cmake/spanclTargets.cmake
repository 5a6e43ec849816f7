# Defines spancl's targets, both for add_subdirectory and for find_package.

# Sets NCCL_INCLUDE_DIR and NCCL_LIBRARY. tools/locate.py searches the same places.
function(_spancl_find_nccl)
  if(NCCL_ROOT)
    set(roots "${NCCL_ROOT}")
  else()
    set(roots $ENV{NCCL_ROOT} $ENV{NCCL_HOME} ${CMAKE_PREFIX_PATH} "${CUDAToolkit_BIN_DIR}/.."
              "${CUDAToolkit_LIBRARY_DIR}/.." /usr/local /usr $ENV{CONDA_PREFIX})
    execute_process(
      COMMAND python3 -c "import sys; print(*(p + '/nvidia/nccl' for p in sys.path if p), sep=';')"
      OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    list(APPEND roots ${wheels})
  endif()

  # The header and the library must come from one place, or their versions could differ.
  foreach(root IN LISTS roots)
    foreach(folder lib64 lib "lib/${CMAKE_LIBRARY_ARCHITECTURE}")
      # By its versioned name, because a wheel has no other.
      get_filename_component(library "${root}/${folder}/libnccl.so.2" ABSOLUTE)
      get_filename_component(include_dir "${root}/include" ABSOLUTE)
      if(EXISTS "${include_dir}/nccl.h" AND EXISTS "${library}")
        set(NCCL_INCLUDE_DIR "${include_dir}" PARENT_SCOPE)
        set(NCCL_LIBRARY "${library}" PARENT_SCOPE)
        return()
      endif()
    endforeach()
  endforeach()
endfunction()

# Finds the CUDA toolkit and NCCL. Sets `gpu_problem` to a message if one is missing.
macro(_spancl_find_cuda_and_nccl)
  find_package(CUDAToolkit 12 QUIET)
  if(CUDAToolkit_FOUND AND (NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY))
    _spancl_find_nccl()
  endif()
  set(gpu_problem "")
  if(NOT CUDAToolkit_FOUND)
    string(CONCAT gpu_problem "spancl needs the CUDA toolkit, 12 or later, which was not found. Pass "
      "-DCUDAToolkit_ROOT=DIR, or -DSPANCL_WITH_NCCL=OFF to use the host backend alone.")
  elseif(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
    string(CONCAT gpu_problem "NCCL (include/nccl.h and lib/libnccl.so.2) was not found. Install it "
      "(the libnccl-dev package, nccl from conda-forge, or the nvidia-nccl-cu12 or -cu13 wheel) or "
      "point at a copy with -DNCCL_ROOT=DIR.")
  endif()
endmacro()

function(_spancl_add_target name)
  add_library(${name} INTERFACE IMPORTED GLOBAL)
  target_link_libraries(${name} INTERFACE ${ARGN})
endfunction()

# Reads the SPANCL_WITH_ options. Sets the variable that `problem` names to a message if a
# dependency is missing. A later call can add targets.
function(spancl_define_targets include_dir problem)
  set(${problem} "" PARENT_SCOPE)
  # The targets that ours link must be visible to a parent project too.
  set(CMAKE_FIND_PACKAGE_TARGETS_GLOBAL TRUE)

  if(NOT TARGET spancl::headers)
    # CMake can look for threads only with C or C++.
    if(CMAKE_C_COMPILER_LOADED OR CMAKE_CXX_COMPILER_LOADED)
      find_package(Threads REQUIRED)
      _spancl_add_target(spancl::headers Threads::Threads)
    else()
      _spancl_add_target(spancl::headers pthread)
    endif()
    target_include_directories(spancl::headers INTERFACE "${include_dir}")
    target_compile_features(spancl::headers INTERFACE "$<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>")
    if(CMAKE_CUDA_COMPILE_FEATURES MATCHES "cuda_std_20")
      target_compile_features(spancl::headers INTERFACE cuda_std_20)
    endif()
    if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It cannot ask nvcc for C++20.
      set(has_no_standard "$<NOT:$<BOOL:$<TARGET_PROPERTY:CUDA_STANDARD>>>")
      target_compile_options(spancl::headers INTERFACE
        "$<$<AND:$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>,${has_no_standard}>:-std=c++20>")
    endif()
  endif()

  if(SPANCL_WITH_NCCL AND NOT TARGET spancl::spancl)
    _spancl_find_cuda_and_nccl()
    if(gpu_problem)
      set(${problem} "${gpu_problem}" PARENT_SCOPE)
      return()
    endif()
    # The shared runtime, so that the simulator can be preloaded in front of it.
    _spancl_add_target(spancl::spancl spancl::headers "${NCCL_LIBRARY}" CUDA::cudart)
    _spancl_add_target(spancl::load_nccl spancl::headers CUDA::cudart ${CMAKE_DL_LIBS})
    target_compile_definitions(spancl::load_nccl INTERFACE SPANCL_LOAD_NCCL)
    # Before the toolkit's folder, which may hold another nccl.h.
    set_property(TARGET spancl::spancl spancl::load_nccl
                 PROPERTY INTERFACE_INCLUDE_DIRECTORIES "${NCCL_INCLUDE_DIR}")
  endif()

  # Built in the user's project, against its own nccl.h, and only if something links it.
  if(CMAKE_CXX_COMPILER_LOADED)
    set(source "${CMAKE_CURRENT_BINARY_DIR}/spancl_compiled.cpp")
  elseif(CMAKE_CUDA_COMPILER_LOADED)
    set(source "${CMAKE_CURRENT_BINARY_DIR}/spancl_compiled.cu")
  else()
    set(source "")
  endif()
  if(TARGET spancl::spancl AND source AND NOT TARGET spancl::compiled)
    file(CONFIGURE OUTPUT "${source}" CONTENT "#include <spancl/src.hpp>\n")
    add_library(spancl_compiled STATIC EXCLUDE_FROM_ALL "${source}")
    add_library(spancl::compiled ALIAS spancl_compiled)
    set_target_properties(spancl_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_compile_definitions(spancl_compiled PUBLIC SPANCL_SEPARATE_COMPILATION)
    target_link_libraries(spancl_compiled PUBLIC spancl::spancl)
  endif()

  if(SPANCL_WITH_MPI AND NOT TARGET spancl::mpi)
    if(NOT CMAKE_CXX_COMPILER_LOADED)
      set(${problem} "CMake finds MPI only with C++, so add CXX to the project's languages." PARENT_SCOPE)
      return()
    endif()
    set(MPI_CXX_SKIP_MPICXX TRUE)
    find_package(MPI QUIET COMPONENTS CXX)
    if(NOT MPI_CXX_FOUND)
      set(${problem} "spancl::mpi needs MPI, which was not found. Pass -DMPI_HOME=DIR." PARENT_SCOPE)
      return()
    endif()
    _spancl_add_target(spancl::mpi spancl::headers MPI::MPI_CXX)
  endif()

  if(SPANCL_WITH_TORCH AND NOT TARGET spancl::torch)
    if(NOT TARGET torch)
      find_package(Torch QUIET)
    endif()
    if(NOT TARGET torch)
      set(${problem} "spancl::torch needs libtorch, which was not found. Pass -DTorch_ROOT=DIR."
          PARENT_SCOPE)
      return()
    endif()
    _spancl_add_target(spancl::torch spancl::headers torch)
  endif()

  # By its header, because not every copy comes with a CMake package.
  if(SPANCL_WITH_DLPACK AND NOT TARGET spancl::dlpack)
    find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h HINTS ${DLPACK_ROOT} ENV DLPACK_ROOT
              PATH_SUFFIXES include)
    if(NOT DLPACK_INCLUDE_DIR)
      set(${problem} "spancl::dlpack needs DLPack, which was not found. Pass -DDLPACK_ROOT=DIR."
          PARENT_SCOPE)
      return()
    endif()
    _spancl_add_target(spancl::dlpack spancl::headers)
    target_include_directories(spancl::dlpack INTERFACE "${DLPACK_INCLUDE_DIR}")
  endif()

  if(SPANCL_WITH_YAML AND NOT TARGET spancl::yaml)
    if(NOT TARGET yaml-cpp::yaml-cpp AND NOT TARGET yaml-cpp)
      find_package(yaml-cpp QUIET)
    endif()
    if(TARGET yaml-cpp::yaml-cpp)
      _spancl_add_target(spancl::yaml spancl::headers yaml-cpp::yaml-cpp)
    elseif(TARGET yaml-cpp)  # Its name before 0.8.
      _spancl_add_target(spancl::yaml spancl::headers yaml-cpp)
    else()
      set(${problem} "spancl::yaml needs yaml-cpp, which was not found. Pass -Dyaml-cpp_ROOT=DIR."
          PARENT_SCOPE)
    endif()
  endif()
endfunction()
