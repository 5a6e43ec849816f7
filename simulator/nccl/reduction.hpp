// NCCL's element types and its arithmetic.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace sim {

/// Whether the simulated version has the type. Types are numbers, as old headers lack some names.
bool is_known_type(int type);
bool is_floating(int type);
bool is_fp8(int type);
std::size_t size_of(int type);

inline constexpr int premul_sum = ncclNumOps;

struct reduction {
  int op = ncclSum;  // one of NCCL's, or `premul_sum`
  int type = ncclInt8;
  std::string host_scalar = {};
  const void* device_scalar = nullptr;

  /// Whether each input is multiplied by a scalar before it is summed.
  [[nodiscard]] bool scales() const {
    return op == premul_sum || (op == ncclAvg && is_floating(type));
  }

  /// How many bytes a kernel reads at `device_scalar`.
  [[nodiscard]] std::size_t scalar_size() const {
    return op == premul_sum && host_scalar.empty() ? size_of(type) : 0;
  }
};

/// What one of `ranks` ranks, on `device`, contributes to a reduction: its input, scaled if need
/// be.
std::string contribution(const reduction& how, std::string_view input, int ranks, int device);

/// Combines contributions into `out`. An average of integers is then divided by `divisor`.
void reduce(const reduction& how, const std::vector<std::string_view>& parts, int divisor,
            char* out);

}  // namespace sim
