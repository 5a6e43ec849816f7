cmake_minimum_required(VERSION 3.24)
project(app CXX)

find_package(spancl 0.1 REQUIRED)

add_executable(app ../app.cpp)
target_link_libraries(app PRIVATE spancl::spancl)
