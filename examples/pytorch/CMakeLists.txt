# cmake -B build -DCMAKE_PREFIX_PATH="$(python -c 'import torch; print(torch.utils.cmake_prefix_path)')"
cmake_minimum_required(VERSION 3.24)
project(spancl_example CXX)

set(SPANCL_WITH_TORCH ON)
add_subdirectory(../.. spancl)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Torch REQUIRED)
find_library(TORCH_PYTHON torch_python HINTS "${TORCH_INSTALL_PREFIX}/lib" REQUIRED)

Python_add_library(spancl_example MODULE extension.cpp)
set_target_properties(spancl_example PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_libraries(spancl_example PRIVATE spancl::spancl spancl::torch "${TORCH_PYTHON}")
