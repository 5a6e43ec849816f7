#pragma once

#include <spancl/core/dtype.hpp>

#include <cstdint>

namespace SPANCL_NAMESPACE {

/// Where a buffer's elements are. `unknown` is taken at its word by every backend.
enum class memory_space : std::uint8_t { unknown, host, device };

/// How the elements of a matrix or tensor lie in memory. The buffers of a call must agree.
enum class element_order : std::uint8_t {
  flat,          ///< It has one dimension, and so agrees with both others.
  row_major,     ///< The last index varies fastest.
  column_major,  ///< The first index varies fastest.
};

/// Specialise this to make a type a buffer, or to correct what the library concludes about one.
/// Every member is static and optional.
///
/// These four are constants where the type settles them, and are then checked at compile time.
/// Otherwise they are functions of a `const Buffer&`, and are checked at each call.
///
///     memory_space space;   // where the elements are
///     bool is_owner;        // a temporary takes its elements with it
///     bool is_contiguous;   // the elements are size() in a row
///     element_order order;
///
/// The others are always functions.
///
///     T* data(const Buffer&);                  // a void* if only the value knows the type
///     std::size_t size(const Buffer&);         // in elements
///     dtype type(const Buffer&);               // goes with a void*
///     int device(const Buffer&);               // the CUDA device, if the space is `device`
///     bool is_read_only(const Buffer&);        // it cannot be an output
///     const char* unsupported(const Buffer&);  // why no call can use it, or null
///
/// If `unsupported` gives a reason, the other functions are not called.
template <class Buffer>
struct buffer_traits {};

}  // namespace SPANCL_NAMESPACE
