#pragma once

// A packed call is a fused one, or one in rank order. Between its exchanges it copies and folds on
// its own rank, which each backend does in its own way.

#include <spancl/collectives/detail/backend.hpp>
#include <spancl/core/dtype.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define SPANCL_DETAIL_HOST_DEVICE __host__ __device__
#else
#define SPANCL_DETAIL_HOST_DEVICE
#endif

namespace SPANCL_NAMESPACE::detail {

/// Each row of a message starts at a multiple of this, which NCCL's fast path needs.
inline constexpr std::size_t row_alignment = 16;

/// Reduces a row from each rank, in rank order, into one. All of them are aligned.
struct fold_job {
  const std::byte* rows;
  std::size_t pitch;
  int ranks;
  std::byte* out;
  std::size_t count;  // of lanes, or for a functor of elements
  dtype lane;         // as the caller's buffers have it
  op_code op;
  bool keeps_float;  // for `sent_as`: whether `out` is float, and not the wire's type
};

/// A backend specialises this where it can do the work, with these static members. Each takes the
/// backend and the call first, and runs in the backend's order.
///
/// - `scratch(bytes)` returns a `std::shared_ptr<std::byte>` to aligned memory.
/// - `copy<From, To>(copies)` runs a span of `strided_copy`. Both types are `std::byte`, or they
/// are
///   `float` and a 16-bit float. Then it converts, and a copy's `bytes` are those that it reads.
/// - `fold_numbers<Lane, Wire>(job)` is for the built-in ops. `Lane` is void if only the job knows
/// it,
///   and `Wire` unless the rows hold floats as that type.
/// - `fold_with<Element>(job, functor)`.
template <class Backend>
struct local_work;

template <class Backend>
concept has_local_work = requires { sizeof(local_work<Backend>); };

/// A mean of floats is the sum of each times `factor`, over `divisor`.
struct mean_scale {
  double factor = 1;
  float divisor = 1;

  // As in NCCL, floats are scaled before they are added, so that the sum cannot overflow. Small
  // floats are scaled by a power of two, which is exact, and the total is divided by the rest.
  static mean_scale of(scalar type, int ranks) {
    if (bytes_in(type) >= sizeof(float)) return {1.0 / ranks};
    const auto power = static_cast<float>(std::bit_ceil(static_cast<unsigned>(ranks)));
    return {1 / power, static_cast<float>(ranks) / power};
  }
};

/// The built-in ops on integers. The total is wide enough for an exact mean.
template <class Integer>
struct integer_fold {
  using input = Integer;
  using output = Integer;
  __extension__ using total = std::conditional_t < sizeof(Integer) == 8, __int128, std::int64_t > ;

  op_code op;
  int ranks;

  SPANCL_DETAIL_HOST_DEVICE total first(Integer value) const { return total{value}; }

  SPANCL_DETAIL_HOST_DEVICE total next(total so_far, Integer value) const {
    if (op == op_code::sum || op == op_code::avg) return so_far + value;
    if (op == op_code::prod) {
      return static_cast<Integer>(static_cast<std::uint64_t>(so_far) *
                                  static_cast<std::uint64_t>(value));
    }
    const bool wants_least = op == op_code::minimum || op == op_code::logical_and;
    return (value < so_far) == wants_least ? total{value} : so_far;
  }

  SPANCL_DETAIL_HOST_DEVICE Integer last(total so_far) const {
    return static_cast<Integer>(op == op_code::avg ? so_far / ranks : so_far);
  }
};

}  // namespace SPANCL_NAMESPACE::detail
