#pragma once

// The loops that reduce, each in one pass over all ranks' data. As in NCCL, integers wrap, and
// minimum and maximum ignore NaN. 16- and 8-bit floats are computed in float and rounded once.

#include <spancl/core/op.hpp>
#include <spancl/mpi/detail/copying.hpp>
#include <spancl/mpi/detail/formats.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail::host {

/// One rank's part in a reduction.
struct term {
  const std::byte* data = nullptr;
  std::uint64_t factor = 0;  // a scaled sum's, as the bytes of the format's `number`
  std::byte tail[widest_vector];
};

/// The totals go to both `out` and `copy`. Each may be the other, or the data of a term.
struct kernel_arguments {
  std::span<term> terms;  // at least two, except in a scaled sum
  std::byte* out;
  std::byte* copy;
  std::size_t bytes;
  float divisor = 1;  // of a scaled sum of small floats
};

/// Takes only multiples of `widest_vector` bytes; `run_kernel` takes any size.
using kernel = void (*)(const kernel_arguments&);

/// How far the kernels read ahead. Another core's data is slow to come, and a loop that converts
/// has too many instructions for the CPU to reach far enough by itself.
inline constexpr std::size_t prefetch_distance = 1024;

struct add {
  template <class Vector>
  [[SPANCL_DETAIL_INLINE]] static void apply(Vector& total, const Vector& next) {
    total += next;
  }
};

struct add_scaled : add {};

struct multiply {
  template <class Vector>
  [[SPANCL_DETAIL_INLINE]] static void apply(Vector& total, const Vector& next) {
    total *= next;
  }
};

template <bool IsMinimum>
struct choose_integer {
  template <class Vector>
  [[SPANCL_DETAIL_INLINE]] static void apply(Vector& total, const Vector& next) {
    total =
        SPANCL_DETAIL_SELECT((IsMinimum ? next : total) < (IsMinimum ? total : next), next, total);
  }
};

/// Compares floats by their bits, which serves every width and survives -ffast-math. Magnitudes
/// above `Largest` are NaN.
template <bool IsMinimum, class Bits, Bits Largest>
struct choose_float {
  template <class Vector>
  [[SPANCL_DETAIL_INLINE]] static void apply(Vector& total, const Vector& next) {
    constexpr Bits magnitude = std::numeric_limits<Bits>::max();
    const Vector old_key = SPANCL_DETAIL_SELECT(total < 0, total ^ magnitude, total);
    const Vector new_key = SPANCL_DETAIL_SELECT(next < 0, next ^ magnitude, next);
    const Vector better = SPANCL_DETAIL_SELECT(
        (IsMinimum ? new_key : old_key) < (IsMinimum ? old_key : new_key), next, total);
    const Vector unless_next_is_nan =
        SPANCL_DETAIL_SELECT((next & magnitude) > Largest, total, better);
    total = SPANCL_DETAIL_SELECT((total & magnitude) > Largest, next, unless_next_is_nan);
  }
};

template <class Format, class Op>
[[SPANCL_DETAIL_INLINE]] inline void fold(typename Format::wide& total,
                                          const typename Format::wide& next) {
  // Spelled out, since a compiler that does not unroll a loop would keep the parts in memory.
  constexpr std::size_t parts = std::extent_v<typename Format::wide>;
  Op::apply(total[0], next[0]);
  if constexpr (parts > 1) Op::apply(total[1], next[1]);
  if constexpr (parts > 2) Op::apply(total[2], next[2]);
  if constexpr (parts > 3) Op::apply(total[3], next[3]);
}

template <class Format>
[[SPANCL_DETAIL_INLINE]] inline void add_scaled_terms(std::span<const term> terms, std::size_t at,
                                                      std::size_t ahead, float divisor,
                                                      typename Format::wide& total) {
  const auto load = [at, ahead](const term& one, typename Format::wide& to)
                        __attribute__((always_inline)) {
                          typename Format::number factor;
                          std::memcpy(&factor, &one.factor, sizeof factor);
                          __builtin_prefetch(one.data + ahead);
                          Format::load(one.data + at, to);
                          for (auto& part : to) part *= factor;
                          // A fused multiply-add would round differently, and only some instruction
                          // sets have one.
                          __asm__("" : "+m"(to));
                        };
  load(terms.front(), total);
  for (const term& one : terms.subspan(1)) {
    typename Format::wide next;
    load(one, next);
    fold<Format, add>(total, next);
  }
  if constexpr (std::extent_v<typename Format::wide> > 1) {
    if (divisor == 1) return;
    for (auto& part : total) part /= divisor;
  }
}

template <class Format, class Op>
[[SPANCL_DETAIL_INLINE]] inline void reduce_vectors(const kernel_arguments& arguments) {
  // Copies, because the compiler must assume that a store of bytes changes the originals.
  const auto [terms, out, copy, bytes, divisor] = arguments;
  const std::byte* const first = terms.front().data;
  const std::byte* const last = terms.back().data;
  for (std::size_t at = 0; at < bytes; at += sizeof(typename Format::packed)) {
    const std::size_t ahead = std::min(at + prefetch_distance, bytes);
    typename Format::wide total;
    if constexpr (std::is_same_v<Op, add_scaled>) {
      add_scaled_terms<Format>(terms, at, ahead, divisor, total);
    } else {
      typename Format::wide next;
      __builtin_prefetch(first + ahead);
      __builtin_prefetch(last + ahead);
      Format::load(first + at, total);
      for (std::size_t rank = 2; rank < terms.size(); ++rank) [[unlikely]] {
        __builtin_prefetch(terms[rank - 1].data + ahead);
        Format::load(terms[rank - 1].data + at, next);
        fold<Format, Op>(total, next);
      }
      Format::load(last + at, next);
      fold<Format, Op>(total, next);
    }
    typename Format::packed result;
    Format::pack(total, result);
    std::memcpy(out + at, &result, sizeof result);
    std::memcpy(copy + at, &result, sizeof result);
  }
}

template <class Format, class Op>
void portable_kernel(const kernel_arguments& arguments) {
  reduce_vectors<Format, Op>(arguments);
}

#ifdef __x86_64__
template <class Format, class Op>
[[gnu::target("avx2,f16c")]] void avx2_kernel(const kernel_arguments& arguments) {
  reduce_vectors<Format, Op>(arguments);
}

template <class Format, class Op>
[[gnu::target("avx512bw")]] void avx512_kernel(const kernel_arguments& arguments) {
  reduce_vectors<Format, Op>(arguments);
}
#endif

template <template <class, std::size_t> class Format, class T, class Op>
kernel widest_kernel([[maybe_unused]] instruction_set set) {
#ifdef __x86_64__
  if constexpr (std::is_same_v<T, float16_encoding>) {
    if (set != instruction_set::portable) return &avx2_kernel<f16c_format, Op>;
  } else {
    if (set == instruction_set::avx512) return &avx512_kernel<Format<T, 64>, Op>;
    if (set == instruction_set::avx2) return &avx2_kernel<Format<T, 32>, Op>;
  }
#endif
  return &portable_kernel<Format<T, 16>, Op>;
}

template <class Integer>
kernel integer_kernel(op_code step) {
  using ordered = native_format<Integer, 16>;
  using wrapping = native_format<std::make_unsigned_t<Integer>, 16>;
  switch (step) {
    case op_code::minimum: return &portable_kernel<ordered, choose_integer<true>>;
    case op_code::maximum: return &portable_kernel<ordered, choose_integer<false>>;
    case op_code::prod: return &portable_kernel<wrapping, multiply>;
    case op_code::premul_sum: return &portable_kernel<wrapping, add_scaled>;
    default: return &portable_kernel<wrapping, add>;
  }
}

/// Only sums have wider versions, since each version costs every user compile time.
template <template <class, std::size_t> class Format, class T, class Bits, Bits Largest>
kernel float_kernel(op_code step, instruction_set set) {
  using bits = native_format<Bits, 16>;
  switch (step) {
    case op_code::minimum: return &portable_kernel<bits, choose_float<true, Bits, Largest>>;
    case op_code::maximum: return &portable_kernel<bits, choose_float<false, Bits, Largest>>;
    case op_code::prod: return &portable_kernel<Format<T, 16>, multiply>;
    case op_code::premul_sum: return widest_kernel<Format, T, add_scaled>(set);
    default: return widest_kernel<Format, T, add>(set);
  }
}

/// `step` is sum, premul_sum, prod, minimum or maximum.
inline kernel kernel_for(scalar type, op_code step, instruction_set set) {
  if (is_small_float(type)) {
    return visit_encoding(type, [&]<class Encoding>(Encoding) {
      using bits = std::make_signed_t<typename Encoding::stored>;
      return float_kernel<small_float_format, Encoding, bits, bits{Encoding::largest}>(step, set);
    });
  }
  switch (type) {
    case scalar::int8: return integer_kernel<std::int8_t>(step);
    case scalar::int32: return integer_kernel<std::int32_t>(step);
    case scalar::uint32: return integer_kernel<std::uint32_t>(step);
    case scalar::int64: return integer_kernel<std::int64_t>(step);
    case scalar::uint64: return integer_kernel<std::uint64_t>(step);
    case scalar::float32:
      return float_kernel<native_format, float, std::int32_t, 0x7f800000>(step, set);
    case scalar::float64:
      return float_kernel<native_format, double, std::int64_t, 0x7ff0000000000000>(step, set);
    default: return integer_kernel<std::uint8_t>(step);
  }
}

/// What is left after the whole vectors goes through the kernel too, padded with zeros. That
/// changes the terms' `data`.
inline void run_kernel(kernel reduce, const kernel_arguments& given) {
  const std::size_t rest = given.bytes % widest_vector;
  const std::size_t whole = given.bytes - rest;
  for (const term& one : given.terms) {
    for (std::size_t at = 0; at < std::min(prefetch_distance, given.bytes); at += cache_line) {
      __builtin_prefetch(one.data + at);
    }
  }
  reduce({given.terms, given.out, given.copy, whole, given.divisor});
  if (rest == 0) return;
  for (term& one : given.terms) {
    std::memset(one.tail, 0, sizeof one.tail);
    std::memcpy(one.tail, one.data + whole, rest);
    one.data = one.tail;
  }
  std::byte total[widest_vector];
  reduce({given.terms, total, total, sizeof total, given.divisor});
  std::memcpy(given.out + whole, total, rest);
  std::memcpy(given.copy + whole, total, rest);
}

}  // namespace SPANCL_NAMESPACE::detail::host
