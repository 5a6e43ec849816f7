cmake_minimum_required(VERSION 3.24)
project(app CXX)

find_package(spancl REQUIRED)

add_executable(app ../app.cpp)
target_link_libraries(app PRIVATE spancl::compiled)

# The package's options define these.
if(TARGET spancl::mpi)
  target_compile_definitions(app PRIVATE WITH_MPI)
  target_link_libraries(app PRIVATE spancl::mpi)
endif()
if(TARGET spancl::yaml)
  target_compile_definitions(app PRIVATE WITH_YAML)
  target_link_libraries(app PRIVATE spancl::yaml)
endif()
