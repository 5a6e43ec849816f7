# A project that enables only CUDA, with spancl installed or in a subdirectory.
cmake_minimum_required(VERSION 3.24)
project(app LANGUAGES CUDA)

if(SPANCL_DIR)
  add_subdirectory("${SPANCL_DIR}" spancl)
else()
  find_package(spancl REQUIRED)
endif()

set_source_files_properties(../app.cpp PROPERTIES LANGUAGE CUDA)
add_executable(app ../app.cpp)
target_link_libraries(app PRIVATE spancl::${SPANCL_TARGET})
