# A program that starts on a machine that has no NCCL.
cmake_minimum_required(VERSION 3.24)
project(app CXX)

find_package(spancl REQUIRED)

add_executable(app ../app.cpp)
target_link_libraries(app PRIVATE spancl::load_nccl)
