#pragma once

// A view's extents and order in one word, so that the history can keep them without allocating.

#include <spancl/core/buffer_traits.hpp>
#include <spancl/core/detail/macros.hpp>
#include <spancl/core/detail/mix.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <tuple>

namespace SPANCL_NAMESPACE::detail {

/// Extents of 1 are left out, since they move no element. What has fewer than two others is `flat`,
/// and matches every shape.
///
/// From the low end, the word has the order, a bit that says whether the rest was too long to be
/// read back, and then the extents, last first. Each is its highest bit's place and then its bits,
/// of which the highest is laid over the lowest of the next place.
enum class view_shape : std::uint64_t { flat };

inline constexpr int view_head_bits = 3;
inline constexpr int view_place_bits = 6;
inline constexpr std::uint64_t view_is_cut = 4;

template <class Extents>
[[SPANCL_DETAIL_INLINE]] constexpr view_shape pack_shape(const Extents& extents,
                                                         element_order order) {
  std::uint64_t packed = 0;
  unsigned bits = view_head_bits + 1;
  int kept = 0;
  const auto add = [&](auto given) {
    const auto extent = static_cast<std::uint64_t>(given);
    if (extent < 2) return extent == 1;
    const auto place = static_cast<unsigned>(std::countl_zero(extent) ^ 63);
    packed =
        std::rotl(std::rotl(packed, static_cast<int>(place)) ^ extent, view_place_bits) ^ place;
    bits += place + view_place_bits;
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
  const std::uint64_t word = (packed << view_head_bits) + static_cast<std::uint64_t>(order);
  if (bits > 64) [[unlikely]]
    return view_shape{word + view_is_cut};
  return view_shape{word};
}

/// For a call whose ranks have blocks of different sizes.
constexpr view_shape order_alone(view_shape shape) {
  return view_shape{static_cast<std::uint64_t>(shape) % view_is_cut};
}

/// Stands for a list's views so far, and then `next`.
constexpr view_shape joined(view_shape so_far, view_shape next) {
  if (so_far == view_shape::flat || next == view_shape::flat) return std::max(so_far, next);
  const std::uint64_t both =
      mix(mix(static_cast<std::uint64_t>(so_far)) + static_cast<std::uint64_t>(next));
  return view_shape{(both << view_head_bits) + view_is_cut +
                    static_cast<std::uint64_t>(order_alone(next))};
}

constexpr bool shapes_fit(view_shape one, view_shape other) {
  return one == other || one == view_shape::flat || other == view_shape::flat;
}

}  // namespace SPANCL_NAMESPACE::detail
