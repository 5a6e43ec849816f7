#pragma once

#include <spancl/core/detail/macros.hpp>

#include <concepts>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE {

/// Where a buffer's elements are. `unknown` is taken at its word by every backend.
enum class memory_space : std::uint8_t { unknown, host, device };

/// Specialise this to correct what the library concludes about a buffer type. Give any of:
///
///     static constexpr spancl::memory_space space;  // where the elements are
///     static constexpr bool is_owner;               // a temporary takes its elements with it
///     static constexpr bool is_contiguous;          // the elements are size() in a row
template <class Buffer>
struct buffer_traits {};

/// Anything with `data()` and `size()`. `data()` may give a fancy pointer, as Thrust's does.
template <class Buffer>
concept buffer = requires(Buffer& b) {
  { b.size() } -> std::integral;
  requires std::is_pointer_v<decltype(b.data())> || requires { b.data().operator->(); } ||
               requires { std::pointer_traits<decltype(b.data())>::to_address(b.data()); };
  requires std::is_object_v<std::remove_pointer_t<decltype(std::to_address(b.data()))>>;
};

namespace detail {

/// The element type, const if the buffer cannot be written.
template <class Buffer>
using pointee_t = std::remove_pointer_t<decltype(std::to_address(std::declval<Buffer&>().data()))>;

template <class Buffer>
using value_t = std::remove_cv_t<pointee_t<Buffer>>;

template <class Buffer>
concept fixed_array = requires { std::tuple_size<Buffer>::value; };

template <class Buffer>
consteval bool is_contiguous() {
  if constexpr (requires { buffer_traits<Buffer>::is_contiguous; }) {
    return buffer_traits<Buffer>::is_contiguous;
  } else {
    return !(
        requires { &Buffer::stride; } || requires { &Buffer::strides; } ||
        requires(Buffer& b) { b.stride(); } || requires(Buffer& b) { b.stride(0); } ||
        requires(Buffer& b) { b.strides(); } || requires(Buffer& b) { b.innerStride(); });
  }
}

template <class Buffer>
consteval bool is_owner() {
  if constexpr (requires { buffer_traits<Buffer>::is_owner; }) {
    return buffer_traits<Buffer>::is_owner;
  } else {
    return !std::is_trivially_destructible_v<Buffer> || fixed_array<Buffer>;
  }
}

template <class Buffer>
consteval memory_space space_of() {
  using pointer = decltype(std::declval<Buffer&>().data());
  if constexpr (requires { buffer_traits<Buffer>::space; }) {
    return buffer_traits<Buffer>::space;
  } else if constexpr (!std::is_pointer_v<pointer>) {
    // Thrust hands out a proxy for what the host cannot touch, and a reference for managed memory.
    return std::is_reference_v<decltype(*std::declval<pointer>())> ? memory_space::unknown
                                                                   : memory_space::device;
  } else if constexpr (requires(Buffer& b) { b.memory_resource(), b.stream(); }) {
    return memory_space::device;  // RMM's containers
  } else if constexpr (requires { typename Buffer::allocator_type; } || fixed_array<Buffer>) {
    return memory_space::host;
  } else {
    return memory_space::unknown;
  }
}

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
