# git submodule add URL spancl
cmake_minimum_required(VERSION 3.24)
project(app CXX)

add_subdirectory(spancl)

add_executable(app ../app.cpp)
target_link_libraries(app PRIVATE spancl::spancl)

# With -DSPANCL_BUILD_SIMULATOR=ON.
enable_testing()
spancl_add_test(NAME app RANKS 2 COMMAND app)
