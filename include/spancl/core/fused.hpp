#pragma once

#include <spancl/core/detail/macros.hpp>

#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE {

/// Marks an argument whose many parts are to travel as one message. They are copied into scratch
/// memory and out again, and the buffers get what the plain calls would give them.
///
/// It wraps a list of buffers, for `all_reduce`, `broadcast`, `all_gather` and `reduce_scatter`; a
/// `layout`, for `all_gather_v` and `reduce_scatter_v`; or a `routing`, for `dispatch` and
/// `combine`. All ranks must fuse alike. On the GPU backend the calling file needs nvcc. Group
/// such calls with `grouped`: inside your own `ncclGroupStart` they throw.
///
/// A list is a random-access range, which is needed only until the call returns. Its buffers may be
/// empty, and if they are `any_span`s they may differ in type. The n-th input goes with the n-th
/// output, under the plain call's rules. No output may overlap a buffer at another place in the
/// lists.
template <class Parts>
class fused {
 public:
  /// Refers to `parts`, or takes them if they are a temporary.
  explicit fused(Parts&& parts) : parts_(std::forward<Parts>(parts)) {}

  /// Returns what it wraps.
  [[nodiscard]] const Parts& parts() const { return parts_; }

 private:
  Parts parts_;
};

/// Keeps a reference to a variable, and moves a temporary.
template <class Parts>
fused(Parts&&) -> fused<Parts>;

namespace detail {

template <class Argument>
inline constexpr bool is_fused = false;
template <class Parts>
inline constexpr bool is_fused<fused<Parts>> = true;

template <class Argument>
concept fused_argument = is_fused<std::remove_cvref_t<Argument>>;

/// What `fused` may wrap in place of a `Plain` argument.
template <class Parts, class Plain>
concept parts_of = std::is_same_v<std::remove_cvref_t<Parts>, Plain>;

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
