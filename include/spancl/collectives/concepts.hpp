#pragma once

// Concepts for generic code of your own. Each is true exactly when the collectives would compile.

#include <spancl/collectives/detail/type_rules.hpp>

#include <type_traits>

namespace SPANCL_NAMESPACE {

/// A type that a collective takes as its first argument: a `communicator`, a `communicator_ref` or
/// an `mpi::communicator`.
template <class Comm>
concept communicator_like = detail::has_backend<std::remove_cvref_t<Comm>>;

/// A buffer that `Comm` accepts as an input, when it is passed in a variable.
///
/// It is also accepted as an output, unless its elements are const. What depends on the buffer's
/// value, such as a tensor's strides, is checked by each call.
template <class Buffer, class Comm>
concept buffer_for =
    communicator_like<Comm> && buffer<Buffer&> &&
    detail::call_fault<std::remove_cvref_t<Comm>, Buffer&, detail::absent, detail::absent>() ==
        detail::fault::none;

/// An element type that `Op` reduces, as in `reducible_by<float, sum_t>`.
template <class T, class Op>
concept reducible_by =
    detail::element_fault<std::remove_cv_t<T>>() == detail::fault::none &&
    detail::op_fault<std::remove_cv_t<T>, std::remove_cvref_t<Op>>(memory_space::device) ==
        detail::fault::none;

}  // namespace SPANCL_NAMESPACE
