cmake_minimum_required(VERSION 3.24)
project(app CXX)

find_package(spancl CONFIG REQUIRED)

# The port's features define the last two targets.
add_executable(app ../app.cpp)
target_compile_definitions(app PRIVATE WITH_MPI WITH_YAML)
target_link_libraries(app PRIVATE spancl::compiled spancl::mpi spancl::yaml)

if(tests IN_LIST VCPKG_MANIFEST_FEATURES)
  enable_testing()
  spancl_add_test(NAME app RANKS 2 TIMEOUT 60 COMMAND app)
  set_tests_properties(app PROPERTIES WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/..")
endif()
