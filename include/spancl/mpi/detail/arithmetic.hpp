#pragma once

// NCCL's arithmetic on the host: integers wrap, every result is rounded to the element type, and
// minimum and maximum ignore NaN.

#include <spancl/core/op.hpp>
#include <spancl/mpi/detail/small_floats.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail::host {

template <class Float>
struct native_format {
  using stored = Float;

  [[gnu::always_inline]] static Float widen(Float value) { return value; }
  [[gnu::always_inline]] static Float narrow(Float value) { return value; }
};

template <class Integer>
struct integer_format {
  using stored = Integer;
  using wrapping = std::make_unsigned_t<Integer>;

  [[gnu::always_inline]] static wrapping widen(Integer value) {
    return static_cast<wrapping>(value);
  }

  template <class Wide>
  [[gnu::always_inline]] static Integer narrow(Wide value) {
    return static_cast<Integer>(value);
  }
};

template <class Format>
using stored_t = typename Format::stored;

template <class Format>
concept is_integer_format = requires { typename Format::wrapping; };

/// Calls `visit` with the format of a type that can be reduced.
template <class Visit>
auto visit_format(scalar type, Visit visit) {
  switch (type) {
    case scalar::int8: return visit(integer_format<std::int8_t>{});
    case scalar::int32: return visit(integer_format<std::int32_t>{});
    case scalar::uint32: return visit(integer_format<std::uint32_t>{});
    case scalar::int64: return visit(integer_format<std::int64_t>{});
    case scalar::uint64: return visit(integer_format<std::uint64_t>{});
    case scalar::float16: return visit(float16_format{});
    case scalar::float32: return visit(native_format<float>{});
    case scalar::float64: return visit(native_format<double>{});
    case scalar::bfloat16: return visit(bfloat16_format{});
    case scalar::float8_e4m3: return visit(float8_e4m3_format{});
    case scalar::float8_e5m2: return visit(float8_e5m2_format{});
    default: return visit(integer_format<std::uint8_t>{});
  }
}

// By the bits, because -ffast-math would remove a comparison.
[[gnu::always_inline]] inline bool is_nan(float value) {
  return is_below(float_infinity, std::bit_cast<std::uint32_t>(value) & float_magnitude);
}

[[gnu::always_inline]] inline bool is_nan(double value) {
  return (std::bit_cast<std::int64_t>(value) & INT64_MAX) > 0x7ff0000000000000;
}

/// `Op` is sum, prod, minimum or maximum.
template <class Format, op_code Op>
[[gnu::always_inline]] inline stored_t<Format> apply(stored_t<Format> left,
                                                     stored_t<Format> right) {
  const auto a = Format::widen(left);
  const auto b = Format::widen(right);
  if constexpr (Op == op_code::sum) {
    return Format::narrow(a + b);
  } else if constexpr (Op == op_code::prod) {
    return Format::narrow(a * b);
  } else if constexpr (is_integer_format<Format>) {
    return (Op == op_code::minimum ? right < left : left < right) ? right : left;
  } else {
    const bool is_better = Op == op_code::minimum ? b < a : a < b;
    // `|` and `&`, because a branch would keep the loop scalar.
    const int takes_right = int{is_nan(a)} | (int{is_better} & int{!is_nan(b)});
    return takes_right != 0 ? right : left;
  }
}

template <class T>
[[gnu::always_inline]] inline T load(const std::byte* from, std::size_t index) {
  T value;
  std::memcpy(&value, from + (index * sizeof(T)), sizeof(T));
  return value;
}

/// Stores `result(i)` as the i-th T of `out`. Blocks of a fixed length that are read before they
/// are written vectorise at -O2, also when `out` is one of the inputs.
template <class T, class Result>
[[gnu::always_inline]] inline void generate(std::byte* out, std::size_t count, Result result) {
  constexpr std::size_t length = 32 / sizeof(T);
  std::size_t start = 0;
  for (; start + length <= count; start += length) {
    T block[length];
    for (std::size_t lane = 0; lane < length; ++lane) block[lane] = result(start + lane);
    std::memcpy(out + (start * sizeof(T)), &block, sizeof block);
  }
  for (; start < count; ++start) {
    const T value = result(start);
    std::memcpy(out + (start * sizeof(T)), &value, sizeof value);
  }
}

#if defined(__x86_64__) && !defined(__CUDACC__)
template <class T, class Result>
[[gnu::target("avx2")]] void generate_with_avx2(std::byte* out, std::size_t count, Result result) {
  generate<T>(out, count, result);
}
#endif

/// Memory sets the pace for most formats, but converting the small floats needs wider vectors.
template <class Format, class Result>
[[gnu::always_inline]] inline void generate_for(std::byte* out, std::size_t count, Result result) {
#if defined(__x86_64__) && !defined(__CUDACC__)
  if constexpr (!is_integer_format<Format> && sizeof(stored_t<Format>) < sizeof(float)) {
    if (__builtin_cpu_supports("avx2")) {
      generate_with_avx2<stored_t<Format>>(out, count, result);
      return;
    }
  }
#endif
  generate<stored_t<Format>>(out, count, result);
}

// In all three loops `count` is in scalars, and `out` is an input or apart from them.

template <class Format, op_code Op>
void combine(const std::byte* left, const std::byte* right, std::byte* out, std::size_t count) {
  using stored = stored_t<Format>;
  generate_for<Format>(out, count, [=](std::size_t index) __attribute__((always_inline)) {
    return apply<Format, Op>(load<stored>(left, index), load<stored>(right, index));
  });
}

template <class Format>
void scale(const std::byte* in, stored_t<Format> factor, std::byte* out, std::size_t count) {
  using stored = stored_t<Format>;
  generate_for<Format>(out, count, [=](std::size_t index) __attribute__((always_inline)) {
    return apply<Format, op_code::prod>(load<stored>(in, index), factor);
  });
}

template <class Integer>
void divide(std::byte* inout, int divisor, std::size_t count) {
  using wide = std::conditional_t<std::is_signed_v<Integer>, std::int64_t, std::uint64_t>;
  generate<Integer>(inout, count, [=](std::size_t index) {
    return static_cast<Integer>(load<Integer>(inout, index) / static_cast<wide>(divisor));
  });
}

}  // namespace SPANCL_NAMESPACE::detail::host
