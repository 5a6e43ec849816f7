#pragma once

// Numbers as the kernels load, convert and store them.

#ifdef __CUDACC__

#include <spancl/core/dtype.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <cstring>
#include <tuple>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail::kernels {

/// The type that has the bits of a lane, in `dtype`'s order.
template <dtype Lane>
using number_t = std::tuple_element_t<
    static_cast<std::size_t>(Lane),
    std::tuple<std::int8_t, std::uint8_t, std::int32_t, std::uint32_t, std::int64_t, std::uint64_t,
               __half, float, double, __nv_bfloat16, __nv_fp8_e4m3, __nv_fp8_e5m2, std::uint8_t,
               std::byte, std::int16_t, std::uint16_t>>;

/// Elements that are loaded and stored together, 16 bytes at a time where they fill that.
template <class T, std::size_t Count>
struct alignas(Count * sizeof(T) % 16 == 0 && alignof(T) < 16 ? 16 : alignof(T)) packet {
  T items[Count];
};

template <class To, class From>
__device__ To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  alignas(To) unsigned char room[sizeof(To)];  // `To` may have no default constructor
  memcpy(room, &from, sizeof room);
  return *reinterpret_cast<const To*>(room);
}

// Through `uint4`, since nvcc moves a struct of small fields one field at a time.

template <class Packet>
__device__ Packet load(const void* from) {
  if constexpr (sizeof(Packet) == 16) {
    return bits_as<Packet>(uint4(*static_cast<const uint4*>(from)));
  } else {
    return *static_cast<const Packet*>(from);
  }
}

template <class Packet>
__device__ void store(void* to, const Packet& values) {
  if constexpr (sizeof(Packet) % 16 == 0) {
    uint4 words[sizeof(Packet) / 16];
    memcpy(words, &values, sizeof values);
    for (std::size_t at = 0; at < sizeof(Packet) / 16; ++at)
      static_cast<uint4*>(to)[at] = words[at];
  } else {
    memcpy(__builtin_assume_aligned(to, alignof(Packet)), &values, sizeof values);
  }
}

/// By CUDA's functions, since a program such as PyTorch may have turned its conversions off.
template <class To, class From>
__device__ To convert(From value, __nv_saturation_t of_float8 = __NV_SATFINITE) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, __half>) {
    return __half2float(value);
  } else if constexpr (std::is_same_v<From, __nv_bfloat16>) {
    return __bfloat162float(value);
  } else if constexpr (std::is_same_v<To, __half>) {
    return __float2half_rn(value);
  } else if constexpr (std::is_same_v<To, __nv_bfloat16>) {
    return __float2bfloat16_rn(value);
  } else {
    constexpr bool is_e4m3 =
        std::is_same_v<From, __nv_fp8_e4m3> || std::is_same_v<To, __nv_fp8_e4m3>;
    constexpr auto format = is_e4m3 ? __NV_E4M3 : __NV_E5M2;
    if constexpr (std::is_same_v<To, float>) {
      return __half2float(__nv_cvt_fp8_to_halfraw(value.__x, format));
    } else {
      return bits_as<To>(__nv_cvt_float_to_fp8(value, of_float8, format));
    }
  }
}

}  // namespace SPANCL_NAMESPACE::detail::kernels

#endif
