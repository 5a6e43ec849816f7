#pragma once

// The host's arithmetic is written once, with vector types, and compiled for each width.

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

}  // namespace SPANCL_NAMESPACE::detail::host
