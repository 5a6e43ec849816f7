# The host backend, on a machine that need not have CUDA.
cmake_minimum_required(VERSION 3.24)
project(app CXX)

set(SPANCL_WITH_NCCL OFF)
find_package(spancl REQUIRED COMPONENTS mpi)

add_executable(app main.cpp)
target_link_libraries(app PRIVATE spancl::mpi)
