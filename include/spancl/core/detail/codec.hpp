#pragma once

// Numbers as little-endian bytes, for the wire and for the counters that stores keep as values.

#include <spancl/core/detail/macros.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

inline void append_bytes(std::string& bytes, std::uint64_t number, std::size_t width) {
  for (std::size_t i = 0; i < width; ++i) bytes += static_cast<char>((number >> (8 * i)) & 0xffU);
}

/// Reads up to eight bytes; none give 0.
inline std::uint64_t read_bytes(std::string_view bytes) {
  std::uint64_t number = 0;
  for (std::size_t i = 0; i < bytes.size() && i < 8; ++i) {
    number |= std::uint64_t{static_cast<unsigned char>(bytes[i])} << (8 * i);
  }
  return number;
}

inline constexpr std::size_t counter_size = 8;

/// Adds to the counter kept in `bytes`, wrapping on overflow, and returns its new value.
inline std::int64_t add_to_counter(std::string& bytes, std::int64_t amount) {
  const std::uint64_t sum = read_bytes(bytes) + static_cast<std::uint64_t>(amount);
  bytes.clear();
  append_bytes(bytes, sum, counter_size);
  return static_cast<std::int64_t>(sum);
}

}  // namespace SPANCL_NAMESPACE::detail
