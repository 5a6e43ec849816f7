# A C++17 program, of which one file is C++20 and uses spancl.
cmake_minimum_required(VERSION 3.24)
project(app CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(spancl REQUIRED COMPONENTS dlpack)

add_library(communication STATIC communication.cpp)
target_link_libraries(communication PRIVATE spancl::spancl spancl::dlpack)  # Only it becomes C++20.

add_executable(app main.cpp)
target_link_libraries(app PRIVATE communication)
