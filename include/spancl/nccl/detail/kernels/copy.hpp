#pragma once

// The kernel that copies many segments, converting if asked. Its table is its argument, so that a
// graph can replay it.

#ifdef __CUDACC__

#include <spancl/collectives/detail/packed/local_work.hpp>
#include <spancl/nccl/detail/kernels/numbers.hpp>

#include <cstddef>
#include <cstdint>

namespace SPANCL_NAMESPACE::detail::kernels {

inline constexpr unsigned block_threads = 256;

/// A thread moves one slot at a time: 16 bytes of the narrower type, aligned in the destination.
inline constexpr unsigned slots_per_block = 4 * block_threads;

struct segment {
  const std::byte* from;
  std::byte* to;
  std::size_t from_pitch;
  std::size_t to_pitch;
  unsigned count;  // of the elements in a row
  unsigned rows;
};

/// It fits the 4,096 bytes of arguments that every GPU takes.
struct segment_table {
  static constexpr unsigned capacity = 92;

  segment segments[capacity];
  unsigned first_block[capacity];
  unsigned size;
};

template <class From, class To>
inline constexpr unsigned slot_elements =
    16 / (sizeof(From) < sizeof(To) ? sizeof(From) : sizeof(To));

/// A row that starts within a slot needs one more.
template <class From, class To>
__host__ __device__ unsigned slots_per_row(const segment& one) {
  constexpr unsigned width = slot_elements<From, To>;
  const bool is_aligned = (reinterpret_cast<std::uintptr_t>(one.to) | one.to_pitch) % 16 == 0;
  return ((one.count + width - 1) / width) + (is_aligned ? 0 : 1);
}

/// 16 bytes from any address. Off a multiple of 4, it also reads up to 3 bytes on either side.
template <class From>
__device__ uint4 load_shifted(const From* from) {
  const auto address = reinterpret_cast<std::uintptr_t>(from);
  if (address % 16 == 0) return *reinterpret_cast<const uint4*>(from);
  const auto skew = static_cast<unsigned>(address % 4);
  const auto* const words =
      reinterpret_cast<const unsigned*>(reinterpret_cast<const std::byte*>(from) - skew);
  const unsigned last = skew != 0 ? words[4] : 0;
  return {__funnelshift_r(words[0], words[1], 8 * skew),
          __funnelshift_r(words[1], words[2], 8 * skew),
          __funnelshift_r(words[2], words[3], 8 * skew), __funnelshift_r(words[3], last, 8 * skew)};
}

template <class From, class To>
__device__ void move_slot(const From* from, To* to) {
  constexpr unsigned width = slot_elements<From, To>;
  uint4 loaded[width * sizeof(From) / 16];
  for (unsigned part = 0; part < width * sizeof(From) / 16; ++part)
    loaded[part] = load_shifted(from + (part * 16 / sizeof(From)));
  if constexpr (sizeof(From) == sizeof(To)) {
    *reinterpret_cast<uint4*>(to) = loaded[0];
  } else {
    const auto source = bits_as<packet<From, width>>(loaded);
    packet<To, width> converted;
    for (unsigned at = 0; at < width; ++at) converted.items[at] = convert<To>(source.items[at]);
    store(to, converted);
  }
}

template <class From, class To>
__global__ void __launch_bounds__(block_threads) copy_segments(const segment_table table) {
  unsigned found = 0;
  for (unsigned step = 64; step > 0; step /= 2) {
    if (found + step < table.size && table.first_block[found + step] <= blockIdx.x) found += step;
  }
  const segment one = table.segments[found];
  const unsigned per_row = slots_per_row<From, To>(one);
  const unsigned start = (blockIdx.x - table.first_block[found]) * slots_per_block;
  const unsigned end = min(start + slots_per_block, per_row * one.rows);
  constexpr int width = slot_elements<From, To>;
  const auto count = static_cast<int>(one.count);

#pragma unroll 1
  for (unsigned slot = start + threadIdx.x; slot < end; slot += block_threads) {
    const unsigned row = one.rows == 1 ? 0 : slot / per_row;
    const auto* const from = reinterpret_cast<const From*>(one.from + (row * one.from_pitch));
    auto* const to = reinterpret_cast<To*>(one.to + (row * one.to_pitch));
    const auto lead = static_cast<int>(reinterpret_cast<std::uintptr_t>(to) % 16 / sizeof(To));
    const int first = (static_cast<int>(slot - (row * per_row)) * width) - lead;
    // A shifted load must stay within the row.
    const bool is_shifted =
        (reinterpret_cast<std::uintptr_t>(from) + (first * sizeof(From))) % 4 != 0;
    const int margin = is_shifted ? 3 : 0;
    if (first >= margin && first + width + margin <= count) {
      move_slot(from + first, to + first);
    } else {
#pragma unroll 1
      for (int at = max(first, 0); at < min(first + width, count); ++at)
        to[at] = convert<To>(from[at]);
    }
  }
}

}  // namespace SPANCL_NAMESPACE::detail::kernels

#endif
