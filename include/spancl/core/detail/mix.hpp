#pragma once

#include <spancl/core/detail/macros.hpp>

#include <cstdint>

namespace SPANCL_NAMESPACE::detail {

/// One step of SplitMix64.
constexpr std::uint64_t mix(std::uint64_t state) {
  state += 0x9e3779b97f4a7c15U;
  state = (state ^ (state >> 30U)) * 0xbf58476d1ce4e5b9U;
  state = (state ^ (state >> 27U)) * 0x94d049bb133111ebU;
  return state ^ (state >> 31U);
}

/// What an `odd` number is multiplied by to give 1. Each of Newton's steps doubles the right bits.
constexpr std::uint64_t inverse_of(std::uint64_t odd) {
  std::uint64_t inverse = odd;
  for (int right = 3; right < 64; right *= 2) inverse *= 2 - (odd * inverse);
  return inverse;
}

}  // namespace SPANCL_NAMESPACE::detail
