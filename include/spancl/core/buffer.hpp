#pragma once

#include <spancl/core/buffer_traits.hpp>
#include <spancl/core/detail/inferred_traits.hpp>

#include <concepts>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE {
namespace detail {

template <class Buffer>
using given_traits = buffer_traits<std::remove_cvref_t<Buffer>>;

/// `data()` may give a fancy pointer, as Thrust's does.
template <class Buffer>
concept has_data_and_size = requires(Buffer& b) {
  { b.size() } -> std::integral;
  requires std::is_pointer_v<decltype(b.data())> || requires { b.data().operator->(); } ||
               requires { std::pointer_traits<decltype(b.data())>::to_address(b.data()); };
};

template <class Buffer>
concept has_typed_data = has_data_and_size<Buffer> && requires(Buffer& b) {
  requires std::is_object_v<std::remove_pointer_t<decltype(std::to_address(b.data()))>>;
};

template <class Buffer>
concept has_run_time_type = requires(Buffer& b) {
  { given_traits<Buffer>::type(b) } -> std::same_as<dtype>;
};

template <class Buffer>
concept is_given_data = requires(Buffer& b) { given_traits<Buffer>::data(b); };

template <class Buffer>
concept is_given_size = requires(Buffer& b) { given_traits<Buffer>::size(b); };

template <class Buffer>
concept is_made_a_buffer =
    (has_data_and_size<Buffer> && has_run_time_type<Buffer>) || requires(Buffer& b) {
      requires is_given_size<Buffer> || requires { b.size(); };
      requires std::is_object_v<std::remove_pointer_t<decltype(given_traits<Buffer>::data(b))>> ||
                   (is_given_data<Buffer> && has_run_time_type<Buffer>);
    };

}  // namespace detail

/// A type with `data()` and `size()`, an mdspan, or a type that `buffer_traits` describes.
///
/// A collective also needs the elements to be contiguous and in memory that its backend can reach,
/// and it refuses a temporary that owns them. `buffer_for` asks about the first two as well.
///
/// An mdspan's memory space is known from CCCL's and RAFT's host and device accessors, and a
/// `Kokkos::View`'s from `HostSpace` and `CudaSpace`. Both backends accept any other view. A
/// temporary `Kokkos::View` is refused only if it holds the last reference.
template <class Buffer>
concept buffer =
    detail::has_typed_data<Buffer> || detail::mdspan_view<std::remove_cvref_t<Buffer>> ||
    detail::is_made_a_buffer<Buffer>;

namespace detail {

template <class Buffer>
[[SPANCL_DETAIL_INLINE]] inline auto* data_of(Buffer& b) {
  if constexpr (is_given_data<Buffer>) {
    return given_traits<Buffer>::data(b);
  } else if constexpr (has_data_and_size<Buffer>) {
    return std::to_address(b.data());
  } else {
    return static_cast<typename Buffer::element_type*>(b.data_handle());
  }
}

template <class Buffer>
[[SPANCL_DETAIL_INLINE]] inline std::size_t count_of(Buffer& b) {
  if constexpr (is_given_size<Buffer>) {
    return static_cast<std::size_t>(given_traits<Buffer>::size(b));
  } else {
    return static_cast<std::size_t>(b.size());
  }
}

template <class Buffer>
concept may_be_unsupported = requires(Buffer& b) { given_traits<Buffer>::unsupported(b); };

/// The element type, const if the buffer cannot be written, and void if only a value knows it.
template <class Buffer>
using pointee_t = std::remove_pointer_t<decltype(detail::data_of(std::declval<Buffer&>()))>;

template <class Buffer>
using value_t = std::remove_cv_t<pointee_t<Buffer>>;

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
