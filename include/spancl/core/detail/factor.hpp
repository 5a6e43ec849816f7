#pragma once

// The host factor of `premul_sum`, from the caller's type to the one that a backend multiplies in.

#include <spancl/core/detail/float_encodings.hpp>

#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

template <class Lane>
std::uint64_t in_first_bytes(const Lane& value) {
  std::uint64_t word = 0;
  std::memcpy(&word, &value, sizeof(value));
  return word;
}

template <class Encoding>
float decode_one(typename Encoding::stored bits) {
  const vector_of<std::uint32_t, 16> words{bits, 0, 0, 0};
  vector_of<float, 16> floats{};
  Encoding::decode(words, floats);
  return floats[0];
}

/// The value of a built-in number, or of a type that is one lane. A `long double` holds any of them
/// exactly.
template <class Factor>
long double value_of(const Factor& factor) {
  const auto read = [&]<class Lane>(Lane lane) {
    if constexpr (sizeof lane == sizeof factor) std::memcpy(&lane, &factor, sizeof lane);
    return lane;
  };
  if constexpr (std::is_arithmetic_v<Factor>) {
    return factor;
  } else if constexpr (std::is_arithmetic_v<lane_t<Factor>>) {
    return read(lane_t<Factor>{});
  } else {
    return visit_encoding(element_of<Factor>.type, [&]<class Encoding>(Encoding) {
      return decode_one<Encoding>(read(typename Encoding::stored{}));
    });
  }
}

/// True if `held` is `value` rounded to that many bits of fraction, and so has neither overflowed
/// nor underflowed.
inline bool is_rounding_of(long double value, long double held, unsigned fraction_bits) {
  if (held == value || __builtin_isnan(value)) return true;
  return !__builtin_isinf(value) &&
         __builtin_fabsl(held - value) <=
             __builtin_fabsl(value) / static_cast<long double>(std::uint64_t{2} << fraction_bits);
}

template <class Number>
std::optional<std::uint64_t> held_by(long double value) {
  using limits = std::numeric_limits<Number>;
  if (limits::is_integer && (value < limits::lowest() || value > limits::max())) return {};
  const auto held = static_cast<Number>(value);
  if constexpr (!limits::is_integer) {
    if (!is_rounding_of(value, held, limits::digits - 1)) return {};
  }
  return in_first_bytes(held);
}

/// `value` as one lane of `type` in the first bytes, or nothing if that cannot hold it.
[[gnu::noinline]] inline std::optional<std::uint64_t> as_lane(long double value, scalar type) {
  switch (type) {
    case scalar::int8: return held_by<std::int8_t>(value);
    case scalar::uint8: return held_by<std::uint8_t>(value);
    case scalar::int32: return held_by<std::int32_t>(value);
    case scalar::uint32: return held_by<std::uint32_t>(value);
    case scalar::int64: return held_by<std::int64_t>(value);
    case scalar::uint64: return held_by<std::uint64_t>(value);
    case scalar::float32: return held_by<float>(value);
    case scalar::float64: return held_by<double>(value);
    default: break;
  }
  return visit_encoding(type, [&]<class Encoding>(Encoding) -> std::optional<std::uint64_t> {
    const auto bits = round_to<Encoding>(static_cast<double>(value));
    if (!is_rounding_of(value, decode_one<Encoding>(bits), Encoding::fraction_bits)) return {};
    return in_first_bytes(bits);
  });
}

}  // namespace SPANCL_NAMESPACE::detail
