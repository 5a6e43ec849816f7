cmake_minimum_required(VERSION 3.24)
project(app CXX)

find_package(spancl 0.1 REQUIRED)

# The library's cold code is compiled once, here, against this project's nccl.h.
add_executable(app ../app.cpp)
target_link_libraries(app PRIVATE spancl::compiled)
