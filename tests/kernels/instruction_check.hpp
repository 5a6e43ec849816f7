// Compares a few lines of PTX with a function on the host, for every combination of edge values.
#pragma once

#include "launching.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>

/// `text` reads a, b and c and writes d. Each has a prefix for its width: h for 16 bits, r for 32
/// and l for 64. `pc` is c's lowest bit, and p and q are spare predicates. The reference's
/// parameters choose the inputs. A last argument is the error allowed, relative to 1 or the result.
#define CHECK_PTX(text, ...)                                                                  \
  conformance::check_instruction(                                                             \
      text, conformance::kernel_of([] __device__(const conformance::word* in) {               \
        conformance::word out;                                                                \
        asm("{ .reg .b64 la, lb, lc, ld; .reg .b32 ra, rb, rc, rd, t, u;"                     \
            ".reg .b16 ha, hb, hc, hd; .reg .pred pc, p, q;"                                  \
            "mov.b64 la, %1; mov.b64 lb, %2; mov.b64 lc, %3;"                                 \
            "cvt.u32.u64 ra, la; cvt.u32.u64 rb, lb; cvt.u32.u64 rc, lc;"                     \
            "cvt.u16.u64 ha, la; cvt.u16.u64 hb, lb; cvt.u16.u64 hc, lc;"                     \
            "and.b32 t, rc, 1; setp.ne.u32 pc, t, 0;"                                         \
            "mov.b64 ld, 0; mov.b32 rd, 0; mov.b16 hd, 0;" text                               \
            ";"                                                                               \
            "cvt.u64.u32 la, rd; cvt.u64.u16 lb, hd; or.b64 la, la, lb; or.b64 %0, la, ld; }" \
            : "=l"(out)                                                                       \
            : "l"(in[0]), "l"(in[1]), "l"(in[2]));                                            \
        return out;                                                                           \
      }),                                                                                     \
      __VA_ARGS__)

namespace conformance {

using word = std::uint64_t;
using s16 = std::int16_t;
using s32 = std::int32_t;
using s64 = std::int64_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

/// A reference throws this for inputs whose result PTX leaves open.
struct unspecified {};

template <class T>
word bits_of(T value) {
  word bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class T>
T from_bits(word bits) {
  T value;
  std::memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}

template <class T>
std::vector<word> edge_values() {
  std::vector<word> all;
  if constexpr (std::is_integral_v<T>) {
    const word top = word{1} << ((8 * sizeof(T)) - 1);
    for (const word each : std::initializer_list<word>{0,
                                                       1,
                                                       2,
                                                       7,
                                                       8,
                                                       16,
                                                       31,
                                                       32,
                                                       33,
                                                       63,
                                                       64,
                                                       255,
                                                       0x8000,
                                                       0x800001,
                                                       0x1000001,
                                                       top - 1,
                                                       top,
                                                       top + 1,
                                                       0 - word{1},
                                                       0 - word{2},
                                                       0 - word{129},
                                                       0x0123456789abcdef,
                                                       0xfedcba9876543210}) {
      all.push_back(bits_of(static_cast<T>(each)));
    }
  } else {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    for (const double each : {0.0,        0.5,     1.0,     1.0 / 3,  1.5,      2.5,    1 + 0x1p-11,
                              1 + 0x1p-8, 0x1p-10, 0x1p-24, 0x1p-130, 0x1p-149, 1e-310, 464.0,
                              65504.0,    65520.0, 0x1p31,  0x1p63,   3e38,     1e308,  infinity}) {
      all.push_back(bits_of(static_cast<T>(each)));
      all.push_back(bits_of(static_cast<T>(-each)));
    }
    all.push_back(bits_of(static_cast<T>(std::nan(""))));
  }
  return all;
}

template <class Instruction>
__global__ void apply(word* out, const word* in, std::size_t count, Instruction instruction) {
  for (std::size_t at = threadIdx.x; at < count; at += blockDim.x)
    out[at] = instruction(in + (3 * at));
}

using instruction_kernel = std::function<std::vector<word>(const std::vector<word>&)>;

template <class Instruction>
instruction_kernel kernel_of(Instruction instruction) {
  return [=](const std::vector<word>& inputs) {
    const std::size_t count = inputs.size() / 3;
    return output_of(apply<Instruction>, 1, 96, count, buffer<word>(inputs), count, instruction);
  };
}

struct reference {
  std::array<std::vector<word>, 3> edges;
  std::function<word(const word*)> result;
  double (*number)(word);  // null for integers
};

inline void compare(const char* text, const instruction_kernel& kernel, const reference& host,
                    double tolerance) {
  std::vector<word> inputs;
  for (const word a : host.edges[0]) {
    for (const word b : host.edges[1]) {
      for (const word c : host.edges[2]) inputs.insert(inputs.end(), {a, b, c});
    }
  }
  const auto is_close = [&](double got, double expected) {
    return (std::isnan(got) && std::isnan(expected)) ||
           std::abs(got - expected) < tolerance * std::max(std::abs(expected), 1.0);
  };
  const std::vector<word> results = kernel(inputs);
  std::size_t compared = 0;
  for (std::size_t at = 0; at < results.size(); ++at) {
    try {
      const word* const in = &inputs[3 * at];
      const word expected = host.result(in);
      ++compared;
      if (results[at] == expected) continue;
      if (host.number != nullptr && is_close(host.number(results[at]), host.number(expected)))
        continue;
      FAIL_CHECK(text << std::hex << " of " << in[0] << ", " << in[1] << ", " << in[2] << " gives "
                      << results[at] << ", not " << expected);
      return;
    } catch (const unspecified&) {
      continue;
    }
  }
  CHECK(compared > 0);
}

template <class Result, class... Inputs, std::size_t... Index>
reference erased(Result (*function)(Inputs...), std::index_sequence<Index...> /*indices*/) {
  reference host{{{{0}, {0}, {0}}},
                 [=](const word* in) { return bits_of(function(from_bits<Inputs>(in[Index])...)); },
                 nullptr};
  ((host.edges[Index] = edge_values<Inputs>()), ...);
  if constexpr (!std::is_integral_v<Result>) {
    host.number = [](word bits) { return static_cast<double>(from_bits<Result>(bits)); };
  }
  return host;
}

template <class Result, class... Inputs>
reference erased(Result (*function)(Inputs...)) {
  return erased(function, std::index_sequence_for<Inputs...>());
}

template <class Reference>
void check_instruction(const char* text, const instruction_kernel& kernel, Reference host,
                       double tolerance = 0) {
  compare(text, kernel, erased(+host), tolerance);
}

}  // namespace conformance
