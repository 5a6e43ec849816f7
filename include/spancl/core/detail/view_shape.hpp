#pragma once

// A view's extents and order in one word, so that the history can keep them without allocating.

#include <spancl/core/buffer_traits.hpp>
#include <spancl/core/detail/macros.hpp>

#include <bit>
#include <cstdint>
#include <tuple>

namespace SPANCL_NAMESPACE::detail {

/// Extents of 1 are left out, since they move no element. What has fewer than two others is `flat`,
/// and matches every shape.
///
/// From the low end, the word has the order, a bit that says whether the rest was too long to be
/// read back, and then the extents, last first. Each is its highest bit's place, and its lower
/// bits.
enum class view_shape : std::uint64_t { flat };

inline constexpr int view_head_bits = 3;
inline constexpr int view_place_bits = 5;
inline constexpr std::uint64_t view_is_cut = 4;

template <class Extents>
[[SPANCL_DETAIL_INLINE]] constexpr view_shape pack_shape(const Extents& extents,
                                                         element_order order) {
  std::uint64_t packed = 0;
  int bits = view_head_bits;
  int kept = 0;
  const auto add = [&](auto given) {
    const auto extent = static_cast<std::uint64_t>(given);
    if (extent < 2) return extent == 1;
    const int place = 63 - std::countl_zero(extent);
    const std::uint64_t lower = extent ^ (std::uint64_t{1} << place);
    packed = std::rotl(std::rotl(packed, place) ^ lower, view_place_bits) ^
             static_cast<std::uint64_t>(place);
    bits += place < (1 << view_place_bits) ? place + view_place_bits : 64;
    ++kept;
    return true;
  };
  if constexpr (requires { std::tuple_size<Extents>::value; }) {
    // g++ -O2 would not unroll a loop.
    if (!std::apply([&](auto... each) { return (add(each) && ...); }, extents))
      return view_shape::flat;
  } else {
    for (const auto one : extents) {
      if (!add(one)) return view_shape::flat;
    }
  }
  if (kept < 2 || order == element_order::flat) return view_shape::flat;
  return view_shape{(packed << view_head_bits) | (bits > 64 ? view_is_cut : 0) |
                    static_cast<std::uint64_t>(order)};
}

/// For a call whose ranks have blocks of different sizes.
constexpr view_shape order_alone(view_shape shape) {
  return view_shape{static_cast<std::uint64_t>(shape) % view_is_cut};
}

constexpr bool shapes_fit(view_shape one, view_shape other) {
  return one == other || one == view_shape::flat || other == view_shape::flat;
}

}  // namespace SPANCL_NAMESPACE::detail
