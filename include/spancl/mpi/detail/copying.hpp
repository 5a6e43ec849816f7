#pragma once

#include <spancl/core/detail/macros.hpp>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace SPANCL_NAMESPACE::detail::host {

inline constexpr std::size_t cache_line = 64;

/// A `memcpy` that allows no bytes and equal pointers.
inline void copy_bytes(const std::byte* from, std::byte* to, std::size_t bytes) {
  if (bytes != 0 && from != to) std::memcpy(to, from, bytes);
}

/// The same, but on x86 it writes straight to memory, without first fetching the old contents.
inline void stream_bytes(const std::byte* from, std::byte* to, std::size_t bytes) {
  if (from == to) return;
  std::size_t at = 0;
#ifdef __SSE2__
  at = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % sizeof(__m128i));
  copy_bytes(from, to, at);
  for (; at + sizeof(__m128i) <= bytes; at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
  }
  _mm_sfence();
#endif
  copy_bytes(from + at, to + at, bytes - at);
}

/// Asks for the first few cache lines of so many `bytes`, which this core is going to write.
inline void claim_lines(const void* data, std::size_t bytes) {
  for (std::size_t at = 0; at < std::min(bytes, 8 * cache_line); at += cache_line) {
    const std::byte* const line = static_cast<const std::byte*>(data) + at;
#if defined(__x86_64__) && !defined(__CUDACC__)
    __asm__ volatile("prefetchw %0" : : "m"(*line));  // the builtin gives it only with a flag
#else
    __builtin_prefetch(line, 1);
#endif
  }
}

}  // namespace SPANCL_NAMESPACE::detail::host
