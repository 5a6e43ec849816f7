# libspancl_sim.so takes the declarations of NCCL and the CUDA runtime, and links neither.
if(NOT SPANCL_WITH_NCCL)
  message(FATAL_ERROR "SPANCL_BUILD_SIMULATOR needs the NCCL and CUDA headers: set SPANCL_WITH_NCCL")
endif()
_spancl_find_cuda_and_nccl()
if(gpu_problem)
  message(FATAL_ERROR "${gpu_problem}")
endif()

add_library(spancl_sim SHARED simulator/all.cpp)
add_library(spancl::simulator ALIAS spancl_sim)
find_package(Threads REQUIRED)
target_compile_features(spancl_sim PRIVATE cxx_std_20)
target_include_directories(spancl_sim PRIVATE simulator)
target_include_directories(spancl_sim SYSTEM PRIVATE "${NCCL_INCLUDE_DIR}" ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(spancl_sim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# nvcc compresses PTX with zstd or LZ4. The interpreter is optimised in every configuration.
add_library(spancl_ptx OBJECT)
target_compile_features(spancl_ptx PRIVATE cxx_std_20)
target_compile_options(spancl_ptx PRIVATE -O2)
target_include_directories(spancl_ptx PRIVATE simulator)
set_target_properties(spancl_ptx PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
find_path(SPANCL_ZSTD_INCLUDE_DIR zstd.h)
find_path(SPANCL_LZ4_INCLUDE_DIR lz4.h)
find_library(SPANCL_ZSTD_LIBRARY zstd)
find_library(SPANCL_LZ4_LIBRARY lz4)
if(SPANCL_ZSTD_INCLUDE_DIR AND SPANCL_LZ4_INCLUDE_DIR AND SPANCL_ZSTD_LIBRARY AND SPANCL_LZ4_LIBRARY)
  target_sources(spancl_ptx PRIVATE simulator/ptx/all.cpp)
  target_include_directories(spancl_ptx SYSTEM PRIVATE
    "${SPANCL_ZSTD_INCLUDE_DIR}" "${SPANCL_LZ4_INCLUDE_DIR}")
  target_link_libraries(spancl_ptx PRIVATE "${SPANCL_ZSTD_LIBRARY}" "${SPANCL_LZ4_LIBRARY}")
else()
  message(WARNING "zstd or LZ4 was not found, so spancl's simulator will run no kernels.")
  target_sources(spancl_ptx PRIVATE simulator/ptx/absent.cpp)
endif()
target_link_libraries(spancl_sim PRIVATE spancl_ptx)

# As in simulator/meson.build, which says why.
target_link_options(spancl_sim PRIVATE
  "LINKER:-Bsymbolic-functions" "LINKER:--version-script=${PROJECT_SOURCE_DIR}/simulator/exports.map")

# The launcher: one copy beside the library in the build tree, and one to install.
function(_spancl_write_launcher output PYTHON_DIR LIBRARY_DIR)
  file(READ "${PROJECT_SOURCE_DIR}/simulator/launcher/spancl-launch.in" template)
  string(CONFIGURE "${template}" script @ONLY)
  file(GENERATE OUTPUT "${output}" CONTENT "${script}" FILE_PERMISSIONS
       OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
endfunction()

set(launcher "$<TARGET_FILE_DIR:spancl_sim>/spancl-launch")
_spancl_write_launcher("${launcher}" "${PROJECT_SOURCE_DIR}/simulator/launcher" .)
set_target_properties(spancl_sim PROPERTIES SPANCL_LAUNCHER "${launcher}")

if(SPANCL_INSTALL)
  include(GNUInstallDirs)
  file(RELATIVE_PATH to_libdir "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set(launcher "${PROJECT_BINARY_DIR}/to_install/spancl-launch")
  _spancl_write_launcher("${launcher}" "./${to_libdir}/spancl" "./${to_libdir}")
  install(PROGRAMS "${launcher}" TYPE BIN)
  install(FILES simulator/launcher/launch.py DESTINATION "${CMAKE_INSTALL_LIBDIR}/spancl")
  install(DIRECTORY simulator/launcher/launching DESTINATION "${CMAKE_INSTALL_LIBDIR}/spancl"
          PATTERN __pycache__ EXCLUDE)
endif()
