#pragma once

// What spancl needs of the compiler. The umbrella headers include nothing else unless it is met, so
// that the error here is the only one.

#if defined(__NVCC__) && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1202
#error "spancl needs nvcc 12.2 or later: with this one, use it only in files that g++ compiles"
#elif defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 11
#error "spancl needs g++ 11 or later"
#elif __cplusplus < 202002L
#error "spancl needs C++20: compile this file with -std=c++20"
#elif !defined(__cpp_exceptions)
#error "spancl reports errors by exceptions: compile this file without -fno-exceptions"
#else
#define SPANCL_DETAIL_REQUIREMENTS_MET
#endif
