# libspancl_sim.so takes the declarations of NCCL and the CUDA runtime, and links neither.
if(NOT SPANCL_WITH_NCCL)
  message(FATAL_ERROR "SPANCL_BUILD_SIMULATOR needs the NCCL and CUDA headers: set SPANCL_WITH_NCCL")
endif()

add_library(spancl_sim SHARED simulator/all.cpp)
add_library(spancl::simulator ALIAS spancl_sim)
find_package(Threads REQUIRED)
target_compile_features(spancl_sim PRIVATE cxx_std_20)
target_include_directories(spancl_sim SYSTEM PRIVATE
  $<TARGET_PROPERTY:spancl::spancl,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(spancl_sim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# As in simulator/meson.build, which says why.
target_link_options(spancl_sim PRIVATE
  "LINKER:-Bsymbolic-functions" "LINKER:--version-script=${PROJECT_SOURCE_DIR}/simulator/exports.map")
