# A project that uses NCCL and MPI directly, and takes only its tests' launcher from spancl.
cmake_minimum_required(VERSION 3.24)
project(app CXX)

set(MPI_CXX_SKIP_MPICXX TRUE)
find_package(MPI REQUIRED)
find_package(spancl REQUIRED COMPONENTS simulator)

add_executable(app sum.cpp)
# The shortest way to NCCL and the shared CUDA runtime. Your own way will do.
target_link_libraries(app PRIVATE spancl::spancl MPI::MPI_CXX)

enable_testing()
spancl_add_test(NAME sum RANKS 4 MPIRUN TIMEOUT 60 COMMAND app)
