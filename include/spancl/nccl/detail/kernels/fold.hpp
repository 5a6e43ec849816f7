#pragma once

// The kernel that folds the ranks' rows. A fold has an `input`, a `total` and an `output` type, and
// goes from one to the other by `first`, `next` and `last`.

#ifdef __CUDACC__

#include <spancl/nccl/detail/kernels/copy.hpp>

#include <cstddef>
#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE::detail::kernels {

// In PTX, so that no flag of the program's, such as --use_fast_math, fuses or flushes them.
#define SPANCL_DETAIL_EXACT(name, instruction)                                    \
  template <class Real>                                                           \
  __device__ Real name(Real left, Real right) {                                   \
    Real result;                                                                  \
    if constexpr (sizeof(Real) == 4) {                                            \
      asm(instruction ".f32 %0, %1, %2;" : "=f"(result) : "f"(left), "f"(right)); \
    } else {                                                                      \
      asm(instruction ".f64 %0, %1, %2;" : "=d"(result) : "d"(left), "d"(right)); \
    }                                                                             \
    return result;                                                                \
  }
SPANCL_DETAIL_EXACT(exact_sum, "add.rn")
SPANCL_DETAIL_EXACT(exact_product, "mul.rn")
SPANCL_DETAIL_EXACT(exact_quotient, "div.rn")
SPANCL_DETAIL_EXACT(exact_minimum, "min")
SPANCL_DETAIL_EXACT(exact_maximum, "max")
#undef SPANCL_DETAIL_EXACT

/// The built-in ops on floats, step for step as the host backend takes them.
template <class In, class Out>
struct float_fold {
  using input = In;
  using output = Out;
  using total = std::conditional_t<sizeof(In) == 8, double, float>;

  op_code op;
  total factor;
  total divisor;
  bool only_chooses;  // then the result is an input, and an infinity of FP8 must not saturate

  __device__ total first(In value) const { return exact_product(convert<total>(value), factor); }

  __device__ total next(total so_far, In value) const {
    const total term = first(value);
    if (op == op_code::sum || op == op_code::avg) return exact_sum(so_far, term);
    if (op == op_code::prod) return exact_product(so_far, term);
    return op == op_code::minimum ? exact_minimum(so_far, term) : exact_maximum(so_far, term);
  }

  __device__ Out last(total so_far) const {
    if constexpr (sizeof(In) < 4) {
      if (op == op_code::avg) so_far = exact_quotient(so_far, divisor);
    }
    return convert<Out>(so_far, only_chooses ? __NV_NOSAT : __NV_SATFINITE);
  }
};

/// Its members are only `__device__`, so that a functor for the host alone is an error.
template <class Element, class Functor>
struct functor_fold {
  using input = Element;
  using output = Element;
  using total = Element;

  Functor apply;

  __device__ Element first(const Element& value) const { return value; }
  __device__ Element next(const Element& so_far, const Element& value) const {
    return static_cast<Element>(apply(so_far, value));
  }
  __device__ Element last(const Element& so_far) const { return so_far; }
};

template <class Fold>
inline constexpr std::size_t packet_elements =
    16 % sizeof(typename Fold::input) == 0 ? 16 / sizeof(typename Fold::input) : 1;

template <class Fold, std::size_t... At>
__device__ void fold_packet(const Fold& fold, const fold_job& job, std::size_t first,
                            std::index_sequence<At...> /*elements*/) {
  using inputs = packet<typename Fold::input, sizeof...(At)>;
  const std::byte* row = job.rows + (first * sizeof(typename Fold::input));
  const auto of_rank_0 = load<inputs>(row);
  typename Fold::total totals[] = {fold.first(of_rank_0.items[At])...};
#pragma unroll 2
  for (int rank = 1; rank < job.ranks; ++rank) {
    const auto next = load<inputs>(row += job.pitch);
    ((totals[At] = fold.next(totals[At], next.items[At])), ...);
  }
  store(job.out + (first * sizeof(typename Fold::output)),
        packet<typename Fold::output, sizeof...(At)>{{fold.last(totals[At])...}});
}

template <class Fold>
__global__ void __launch_bounds__(block_threads) fold_rows(const Fold fold, const fold_job job) {
  constexpr std::size_t width = packet_elements<Fold>;
  const std::size_t first = ((std::size_t{blockIdx.x} * block_threads) + threadIdx.x) * width;
  if (first + width <= job.count)
    return fold_packet(fold, job, first, std::make_index_sequence<width>());
  // A functor must not see the padding.
#pragma unroll 1
  for (std::size_t at = first; at < job.count; ++at)
    fold_packet(fold, job, at, std::make_index_sequence<1>());
}

}  // namespace SPANCL_NAMESPACE::detail::kernels

#endif
