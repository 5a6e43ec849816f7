#pragma once

#include <spancl/core/dtype.hpp>

#include <cstdint>

namespace SPANCL_NAMESPACE {

/// Where a buffer's elements are.
enum class memory_space : std::uint8_t {
  unknown,  ///< It is not stated. Both backends accept the buffer, and trust the caller.
  host,     ///< In host memory, which only the host backend accepts.
  device,   ///< In device memory, which only the GPU backend accepts.
};

/// How the elements of a matrix or tensor lie in memory. The buffers of one call must agree.
enum class element_order : std::uint8_t {
  flat,          ///< There is one dimension, which agrees with both other orders.
  row_major,     ///< The last index varies fastest.
  column_major,  ///< The first index varies fastest.
};

/// Specialise this to make a type a buffer, or to correct what the library infers about one.
///
/// Every member is static and optional. The following four are constants if the type settles them,
/// and are then checked at compile time. Otherwise they are functions of a `const Buffer&`, and are
/// checked at each call.
///
/// | Member | Meaning | If it is left out |
/// |---|---|---|
/// | `memory_space space` | Where the elements are | See below |
/// | `bool is_owner` | A temporary frees its elements | True for a fixed array, or a destructor |
/// | `bool is_contiguous` | The elements lie in one run | True unless the type has a stride |
/// | `element_order order` | How the elements lie | `flat` |
///
/// Without `space`, a fixed array or a container with an allocator is taken to be on the host,
/// unless it is Thrust's or RMM's device memory. The other members are always functions of a
/// `const Buffer&`.
///
/// | Member | Returns | If it is left out |
/// |---|---|---|
/// | `T* data` | The first element, or a `void*` to it | The buffer's own `data()` |
/// | `std::size_t size` | The number of elements | The buffer's own `size()` |
/// | `dtype type` | The element type, if `data` gives a `void*` | `T` is the type |
/// | `shape` | The extents, as a range of integers | The ranks do not compare shape and order |
/// | `int device` | The CUDA device, if the space is `device` | It is not checked |
/// | `bool is_read_only` | Whether it is refused as an output | True if the elements are const |
/// | `const char* unsupported` | Why no call can use it, or null | Null |
///
/// If `unsupported` gives a reason, the other functions are not called.
template <class Buffer>
struct buffer_traits {};

}  // namespace SPANCL_NAMESPACE
