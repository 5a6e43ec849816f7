#pragma once

// The vector types of GCC and Clang. They travel by reference, because the ABI of a vector value
// depends on the instruction set.

#include <spancl/core/detail/macros.hpp>

#include <cstddef>

// `mask ? yes : no` for each lane of integer vectors, which an older nvcc cannot parse.
#if defined(__NVCC__) && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1204
#define SPANCL_DETAIL_SELECT(mask, yes, no) \
  ((no) ^ (((yes) ^ (no)) & reinterpret_cast<decltype((yes) ^ (no))>(mask)))
#else
#define SPANCL_DETAIL_SELECT(mask, yes, no) ((mask) ? (yes) : (no))
#endif

namespace SPANCL_NAMESPACE::detail {

template <class T, std::size_t Bytes>
struct vector_type {
  // NOLINTNEXTLINE(modernize-use-using): nvcc drops the attribute from an alias
  typedef T type __attribute__((vector_size(Bytes)));
};

template <class T, std::size_t Bytes>
using vector_of = typename vector_type<T, Bytes>::type;

}  // namespace SPANCL_NAMESPACE::detail
