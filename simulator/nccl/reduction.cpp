#include "nccl/reduction.hpp"

#include "cuda/memory.hpp"
#include "nccl/library.hpp"
#include "runtime/process.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace sim {
namespace {

constexpr int fp8_e4m3 = 10;
constexpr int fp8_e5m2 = 11;

template <class Visitor>
auto with_type(int type, const Visitor& visit) {
  switch (type) {
    case ncclInt8: return visit(std::int8_t{});
    case ncclUint8: return visit(std::uint8_t{});
    case ncclInt32: return visit(std::int32_t{});
    case ncclUint32: return visit(std::uint32_t{});
    case ncclInt64: return visit(std::int64_t{});
    case ncclUint64: return visit(std::uint64_t{});
    case ncclFloat16: return visit(__half{});
    case ncclFloat32: return visit(float{});
    case ncclBfloat16: return visit(__nv_bfloat16{});
    case fp8_e4m3: return visit(__nv_fp8_e4m3{});
    case fp8_e5m2: return visit(__nv_fp8_e5m2{});
    default: return visit(double{});
  }
}

// The type to compute in. Integers wrap, and every result is rounded back to the element type.
template <class T>
using wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t,
                                std::conditional_t<std::is_same_v<T, double>, double, float>>;

template <class T>
T combine(int op, T left, T right) {
  const auto a = static_cast<wide<T>>(left);   // NOLINT(bugprone-signed-char-misuse): a number
  const auto b = static_cast<wide<T>>(right);  // NOLINT(bugprone-signed-char-misuse)
  if (op == ncclProd) return static_cast<T>(a * b);
  if (op != ncclMin && op != ncclMax) return static_cast<T>(a + b);
  if constexpr (std::is_integral_v<T>) {
    return op == ncclMin ? std::min(left, right) : std::max(left, right);
  } else {
    if (std::isnan(a) || std::isnan(b)) return std::isnan(a) ? right : left;
    return (a < b) == (op == ncclMin) ? left : right;
  }
}

template <class T>
T scalar_of(const reduction& how, int ranks, int device) {
  if (how.op == ncclAvg) return static_cast<T>(static_cast<wide<T>>(1.0 / ranks));
  if (!how.host_scalar.empty()) return load<T>(how.host_scalar.data());
  return load<T>(kernel_view(how.device_scalar, sizeof(T), device, "a PreMulSum operator"));
}

}  // namespace

bool is_known_type(int type) {
  return type >= 0 && type <= (nccl_version() >= 22403 ? fp8_e5m2 : int{ncclBfloat16});
}

bool is_floating(int type) { return type >= ncclFloat16; }

bool is_fp8(int type) { return type >= fp8_e4m3; }

std::size_t size_of(int type) {
  return with_type(type, [](auto element) { return sizeof element; });
}

std::string contribution(const reduction& how, std::string_view input, int ranks, int device) {
  std::string scaled(input);
  if (!how.scales()) return scaled;
  with_type(how.type, [&]<class T>(T) {
    const T scalar = scalar_of<T>(how, ranks, device);
    for (std::size_t at = 0; at < scaled.size(); at += sizeof(T)) {
      const T product = combine(ncclProd, load<T>(&scaled[at]), scalar);
      std::memcpy(&scaled[at], &product, sizeof product);
    }
  });
  return scaled;
}

void reduce(const reduction& how, const std::vector<std::string_view>& parts, int divisor,
            char* out) {
  const std::size_t ranks = parts.size();
  const std::size_t size = parts.front().size();
  with_type(how.type, [&]<class T>(T) {
    for (std::size_t at = 0; at < size; at += sizeof(T)) {
      // As on a ring, the order depends on the element, but is the same on every rank.
      const std::size_t first = (at * ranks / size) + 1;
      T total = load<T>(parts[first % ranks].data() + at);
      for (std::size_t step = 1; step < ranks; ++step) {
        total = combine(how.op, total, load<T>(parts[(first + step) % ranks].data() + at));
      }
      if constexpr (std::is_integral_v<T>) {
        using whole = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
        if (how.op == ncclAvg) total = static_cast<T>(total / static_cast<whole>(divisor));
      }
      std::memcpy(out + at, &total, sizeof total);
    }
  });
}

}  // namespace sim
