#pragma once

// Elements in memory, as vectors and back. The host's arithmetic is written once, with vector
// types, and compiled for each width.

#include <spancl/core/detail/float_encodings.hpp>
#include <spancl/core/detail/vector_of.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace SPANCL_NAMESPACE::detail::host {

inline constexpr std::size_t widest_vector = 64;

/// In order of width. The portable one has 16 bytes, which is SSE2 on x86-64 and Neon on Arm.
enum class instruction_set : std::uint8_t { portable, avx2, avx512 };

inline instruction_set widest_instruction_set() {
#ifdef __x86_64__
  // Every CPU with AVX2 has F16C, which older compilers cannot ask for.
  if (__builtin_cpu_supports("avx512bw")) return instruction_set::avx512;
  if (__builtin_cpu_supports("avx2")) return instruction_set::avx2;
#endif
  return instruction_set::portable;
}

/// A format says how `Bytes` of elements become the vectors that are computed with, and back. This
/// one is for types that the CPU computes with as they are.
template <class T, std::size_t Bytes>
struct native_format {
  using number = T;
  using packed = vector_of<T, Bytes>;
  using wide = packed[1];

  [[SPANCL_DETAIL_INLINE]] static void load(const std::byte* from, wide& to) {
    std::memcpy(&to[0], from, Bytes);
  }

  [[SPANCL_DETAIL_INLINE]] static void pack(const wide& from, packed& to) { to = from[0]; }
};

/// Takes the two or four values in each 32-bit word apart by shifts. That mixes up their order,
/// which an element-wise operation does not mind, and needs no shuffle.
template <class Encoding, std::size_t Bytes>
struct small_float_format {
  static constexpr unsigned bits = 8 * sizeof(typename Encoding::stored);

  using number = float;
  using packed = vector_of<std::uint32_t, Bytes>;
  using wide = vector_of<float, Bytes>[32 / bits];

  [[SPANCL_DETAIL_INLINE]] static void load(const std::byte* from, wide& to) {
    packed words;
    std::memcpy(&words, from, Bytes);
    for (unsigned part = 0; part < 32 / bits; ++part) {
      Encoding::decode(words >> (part * bits), to[part]);
    }
  }

  [[SPANCL_DETAIL_INLINE]] static void pack(const wide& from, packed& to) {
    Encoding::encode(from[0], to);
    for (unsigned part = 1; part < 32 / bits; ++part) {
      packed words;
      Encoding::encode(from[part], words);
      to |= words << (part * bits);
    }
  }
};

/// Gives every NaN among 16-bit floats the same bits.
template <class Encoding, class Packed>
[[SPANCL_DETAIL_INLINE]] inline void unify_nans(Packed& values) {
  using halves = vector_of<std::int16_t, sizeof(Packed)>;
  const auto bits = reinterpret_cast<halves>(values);
  constexpr std::int16_t nan = INT16_MAX;
  constexpr std::int16_t largest = Encoding::largest;
  const halves magnitude = bits & nan;
  values =
      reinterpret_cast<Packed>(SPANCL_DETAIL_SELECT(magnitude > largest, magnitude | nan, bits));
}

/// The odd values are already where a float has them.
template <std::size_t Bytes>
struct small_float_format<bfloat16_encoding, Bytes> {
  using number = float;
  using packed = vector_of<std::uint32_t, Bytes>;
  using floats = vector_of<float, Bytes>;
  using wide = floats[2];

  [[SPANCL_DETAIL_INLINE]] static void load(const std::byte* from, wide& to) {
    packed words;
    std::memcpy(&words, from, Bytes);
    to[0] = reinterpret_cast<floats>(words << 16U);
    to[1] = reinterpret_cast<floats>(words & 0xffff0000U);
  }

  [[SPANCL_DETAIL_INLINE]] static void pack(const wide& from, packed& to) {
    packed even;
    packed odd;
    bfloat16_encoding::round(from[0], even);
    bfloat16_encoding::round(from[1], odd);
    to = (even >> 16U) | (odd & 0xffff0000U);
    unify_nans<bfloat16_encoding>(to);
  }
};

#ifdef __x86_64__
/// float16 by the CPU's own conversions. The builtins save parsing <immintrin.h>.
struct f16c_format {
  using number = float;
  using packed = vector_of<short, 32>;
  using half = vector_of<short, 16>;
  using wide = vector_of<float, 32>[2];

  [[gnu::target("avx2,f16c")]] static void load(const std::byte* from, wide& to) {
    half low;
    half high;
    std::memcpy(&low, from, sizeof low);
    std::memcpy(&high, from + sizeof low, sizeof high);
    to[0] = __builtin_ia32_vcvtph2ps256(low);
    to[1] = __builtin_ia32_vcvtph2ps256(high);
  }

  [[gnu::target("avx2,f16c")]] static void pack(const wide& from, packed& to) {
    using longs = vector_of<long long, 16>;
    const auto low = reinterpret_cast<longs>(__builtin_ia32_vcvtps2ph256(from[0], 0));
    const auto high = reinterpret_cast<longs>(__builtin_ia32_vcvtps2ph256(from[1], 0));
    to = reinterpret_cast<packed>(vector_of<long long, 32>{low[0], low[1], high[0], high[1]});
    unify_nans<float16_encoding>(to);
  }
};
#endif

// These two keep the order of the values, for MPI to add them as floats.

/// Stores `count` values, each times `factor`, as floats.
template <class Encoding>
void widen(const std::byte* from, float factor, std::byte* to, std::size_t count) {
  using stored = typename Encoding::stored;
  const auto convert = [&](std::size_t at, std::size_t lanes) {
    stored some[4] = {};
    std::memcpy(&some, from + (at * sizeof(stored)), lanes * sizeof(stored));
    vector_of<float, 16> values;
    Encoding::decode(vector_of<std::uint32_t, 16>{some[0], some[1], some[2], some[3]}, values);
    values *= factor;
    std::memcpy(to + (at * sizeof(float)), &values, lanes * sizeof(float));
  };
  for (std::size_t at = 0; at + 4 <= count; at += 4) convert(at, 4);
  if (count % 4 != 0) convert(count / 4 * 4, count % 4);
}

/// Rounds `count` floats, each divided by `divisor`.
template <class Encoding>
void narrow(const std::byte* from, float divisor, std::byte* to, std::size_t count) {
  using stored = typename Encoding::stored;
  const auto convert = [&](std::size_t at, std::size_t lanes) {
    vector_of<float, 16> values{};
    std::memcpy(&values, from + (at * sizeof(float)), lanes * sizeof(float));
    vector_of<std::uint32_t, 16> bits;
    Encoding::encode(values / divisor, bits);
    const stored some[4] = {static_cast<stored>(bits[0]), static_cast<stored>(bits[1]),
                            static_cast<stored>(bits[2]), static_cast<stored>(bits[3])};
    std::memcpy(to + (at * sizeof(stored)), &some, lanes * sizeof(stored));
  };
  for (std::size_t at = 0; at + 4 <= count; at += 4) convert(at, 4);
  if (count % 4 != 0) convert(count / 4 * 4, count % 4);
}

}  // namespace SPANCL_NAMESPACE::detail::host
