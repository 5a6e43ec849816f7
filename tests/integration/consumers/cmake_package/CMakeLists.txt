cmake_minimum_required(VERSION 3.24)
project(app CXX)

find_package(spancl 0.1 REQUIRED)  # A later release satisfies this.

add_executable(app ../app.cpp)
target_link_libraries(app PRIVATE spancl::spancl)

# Compiled mode: the library's cold code is compiled once, here, against this project's nccl.h.
add_executable(compiled_app ../app.cpp)
target_link_libraries(compiled_app PRIVATE spancl::compiled)
