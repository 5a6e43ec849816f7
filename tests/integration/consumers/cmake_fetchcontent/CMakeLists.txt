cmake_minimum_required(VERSION 3.24)
project(app CXX)

set(SPANCL_WITH_YAML ON)
include(FetchContent)
FetchContent_Declare(spancl GIT_REPOSITORY "${SPANCL_URL}" GIT_TAG main)
FetchContent_MakeAvailable(spancl)

add_executable(app ../app.cpp)
target_compile_definitions(app PRIVATE WITH_YAML)
target_link_libraries(app PRIVATE spancl::compiled spancl::yaml)
