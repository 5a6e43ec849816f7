// One program with both backends. With 2 ranks the order of a sum cannot matter, so their results
// must be the same, except where NCCL rounds a scaled small float before it adds.

#include "world.hpp"

#include <spancl/bootstrap/mpi.hpp>
#include <spancl/spancl.hpp>

#include <catch2/catch_test_macros.hpp>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <span>
#include <type_traits>
#include <vector>

namespace {

using namespace host_test;

template <class T>
spancl::device_buffer<T> to_device(const std::vector<T>& values) {
  spancl::device_buffer<T> buffer(values.size());
  REQUIRE(cudaMemcpy(buffer.data(), values.data(), values.size() * sizeof(T),
                     cudaMemcpyHostToDevice) == cudaSuccess);
  return buffer;
}

template <class T>
std::vector<T> to_host(const spancl::device_buffer<T>& buffer) {
  std::vector<T> values(buffer.size());
  REQUIRE(cudaMemcpy(values.data(), buffer.data(), values.size() * sizeof(T),
                     cudaMemcpyDeviceToHost) == cudaSuccess);
  return values;
}

/// Every pair of FP8 values; every 16-bit value, against one nearby; else random bits and extremes.
template <class T>
std::vector<T> operands(int rank) {
  std::vector<T> values(sizeof(T) <= 2 && !std::is_integral_v<T> ? 65536 : 2000);
  std::mt19937_64 random(static_cast<unsigned>(rank));
  std::uint64_t index = 0;
  for (T& value : values) {
    std::uint64_t bits = random();
    if (values.size() == 65536 && rank == 0) bits = index;
    if (values.size() == 65536 && rank == 1) {
      bits = sizeof(T) == 1 ? index >> 8U : index ^ (bits & 0x8fffU);
    }
    std::memcpy(static_cast<void*>(&value), &bits, sizeof(T));
    ++index;
  }
  if constexpr (std::is_arithmetic_v<T>) {
    using limits = std::numeric_limits<T>;
    const std::array extremes{limits::quiet_NaN(), limits::infinity(),   limits::max(),
                              limits::lowest(),    limits::denorm_min(), T{1}};
    for (std::size_t at = 0; at < 36; ++at) values[at] = extremes[rank == 0 ? at % 6 : at / 6];
  }
  return values;
}

/// Where two results first differ, or -1. Which NaN or which zero comes out is not promised.
template <class T>
long first_difference(const std::vector<T>& left, const std::vector<T>& right) {
  for (std::size_t at = 0; at < left.size(); ++at) {
    if (std::memcmp(&left[at], &right[at], sizeof(T)) == 0) continue;  // NOLINT(*-comparison)
    if constexpr (!std::is_integral_v<T>) {
      const auto a = static_cast<double>(left[at]);
      const auto b = static_cast<double>(right[at]);
      if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    }
    return static_cast<long>(at);
  }
  return -1;
}

/// Both ranks' operands, scaled and added in float, and rounded once by CUDA's own conversion.
template <class T>
std::vector<T> rounded_once(float first_factor, float second_factor) {
  std::vector<T> totals = operands<T>(0);
  const std::vector<T> second = operands<T>(1);
  for (std::size_t at = 0; at < totals.size(); ++at) {
    // Volatile, so that no compiler fuses a multiplication with the addition.
    const volatile float left = static_cast<float>(totals[at]) * first_factor;
    const volatile float right = static_cast<float>(second[at]) * second_factor;
    totals[at] = static_cast<T>(left + right);
  }
  return totals;
}

/// `all_reduce` goes through the window, and most calls of `reduce` through MPI's ops.
template <class T>
void compare_reductions(spancl::communicator_ref gpu, const spancl::mpi::communicator& host) {
  CAPTURE(spancl::nccl_type_v<T>);
  const std::vector<T> in = operands<T>(host.rank());
  const auto device_in = to_device(in);
  spancl::device_buffer<T> device_out(in.size());
  const auto on_gpu = [&](const auto& op) {
    spancl::all_reduce(gpu, device_in, device_out, op);
    gpu.synchronize();
    return to_host(device_out);
  };
  const auto compare = [&](const auto& op, const std::vector<T>& expected) {
    std::vector<T> out(in.size());
    spancl::all_reduce(host, in, out, op);
    CHECK(first_difference(out, expected) == -1);
    spancl::reduce(host, in, out, op, 1);
    CHECK(first_difference(out, expected) == -1);
  };
  for (const ncclRedOp_t op : {ncclSum, ncclProd, ncclMin, ncclMax}) {
    CAPTURE(op);
    compare(op, on_gpu(op));
  }
  const spancl::premul_sum scaled(static_cast<T>(host.rank() == 0 ? 3.0F : 1.25F));
  if constexpr (std::is_arithmetic_v<T>) {
    // NCCL's mean of integers wraps around with their sum, and the host's does not.
    if (std::is_floating_point_v<T>) compare(ncclAvg, on_gpu(ncclAvg));
    compare(scaled, on_gpu(scaled));
  } else {
    compare(ncclAvg, rounded_once<T>(0.5F, 0.5F));
    compare(scaled, rounded_once<T>(3.0F, 1.25F));
  }
}

template <class... Types>
void compare_for_each(spancl::communicator_ref gpu, const spancl::mpi::communicator& host) {
  (compare_reductions<Types>(gpu, host), ...);
}

}  // namespace

TEST_CASE("the host backend's reductions give the GPU backend's results") {
  const auto gpu = spancl::connect(world());
  const auto host = borrow_world();
  REQUIRE(host.size() == 2);
  compare_for_each<std::int8_t, std::uint8_t, std::int32_t, std::uint32_t, std::int64_t,
                   std::uint64_t, float, double, __half, __nv_bfloat16, __nv_fp8_e4m3,
                   __nv_fp8_e5m2>(gpu, host);
}

TEST_CASE("counts travel on the host and data on the GPU, also in one group") {
  const auto gpu = spancl::connect(world());
  const auto host = borrow_world();
  const std::vector<float> mine(to_size(host.rank()) + 1, static_cast<float>(host.rank()));
  const spancl::layout blocks = spancl::exchange_layout(host, mine.size());
  const auto in = to_device(mine);
  spancl::device_buffer<float> out(blocks.total());
  std::vector<float> on_host(blocks.total());
  spancl::grouped(gpu, [&] {
    spancl::all_gather_v(host, mine, on_host, blocks);
    spancl::all_gather_v(gpu, in, out, blocks);
  });
  gpu.synchronize();
  CHECK(on_host == std::vector<float>{0, 1, 1});
  CHECK(to_host(out) == on_host);
  CHECK(spancl::supports(host, "all_gather_v") == spancl::support::native);
  CHECK(spancl::supports(gpu, "all_gather_v") == spancl::support::composed);
}
