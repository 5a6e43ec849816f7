#pragma once

// Short printable names for things in a store.

#include <spancl/core/detail/mix.hpp>
#include <spancl/core/error.hpp>

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

inline std::string to_hex(std::uint64_t bits) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (int shift = 60; shift >= 0; shift -= 4) text += digits[(bits >> shift) & 15U];
  return text;
}

/// 16 hexadecimal digits that no other call, in any process, returns.
inline std::string random_token() {
  std::uint64_t bits = 0;
  if (::getentropy(&bits, sizeof bits) != 0) {
    throw backend_error("the system has no random numbers: getentropy failed", errno);
  }
  return to_hex(bits);
}

/// A hash that is the same in every process and build. It is no defence against an adversary.
inline std::uint64_t stable_hash(std::string_view text, std::uint64_t seed = 1) {
  std::uint64_t state = seed;
  for (const char byte : text) state = mix(state + static_cast<unsigned char>(byte));
  return state;
}

/// 32 hexadecimal digits that stand for any text, so that it never becomes part of a path.
inline std::string digest(std::string_view text) {
  return to_hex(stable_hash(text)) + to_hex(stable_hash(text, std::uint64_t{1} << 32U));
}

}  // namespace SPANCL_NAMESPACE::detail
