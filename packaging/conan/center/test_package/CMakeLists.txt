cmake_minimum_required(VERSION 3.24)
project(test_package LANGUAGES CXX)

# The registry's machines have neither CUDA nor NCCL.
set(SPANCL_WITH_NCCL OFF)
find_package(spancl CONFIG REQUIRED)

add_executable(test_package test_package.cpp)
target_link_libraries(test_package PRIVATE spancl::headers)
