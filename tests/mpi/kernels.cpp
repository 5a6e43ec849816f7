// The host's kernels must give the reference's bits with every instruction set.

#include "small_float.hpp"

#include <spancl/mpi/detail/reducer.hpp>

#include <catch2/catch_test_macros.hpp>

#include <cmath>
#include <cstddef>
#include <cstring>
#include <random>
#include <vector>

namespace {

using namespace host_test;
namespace host = spancl::detail::host;
using spancl::detail::scalar;

bytes run(host::kernel kernel, const std::vector<bytes>& inputs, const std::vector<float>& factors,
          float divisor = 1) {
  std::vector<host::term> terms(inputs.size());
  for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
    terms[rank].data = inputs[rank].data();
    if (!factors.empty()) std::memcpy(&terms[rank].factor, &factors[rank], sizeof(float));
  }
  bytes out(inputs.front().size());
  bytes copy(out.size());
  host::run_kernel(kernel, {terms, out.data(), copy.data(), out.size(), divisor});
  CHECK((out == copy));
  return out;
}

/// Every 16-bit value, or every pair of 8-bit ones, and then a few that do not fill a vector. The
/// second of two 16-bit terms is near the first, so that their sum often has to be rounded.
std::vector<bytes> every_value(const small_float& format, std::size_t ranks) {
  constexpr unsigned count = 0x10000 + 13;
  std::mt19937 random(1);
  std::vector<bytes> inputs(ranks, bytes(count * format.width));
  for (unsigned index = 0; index < count; ++index) {
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      const auto noise = static_cast<unsigned>(random());
      const unsigned second = format.width == 1 ? index >> 8U : index ^ (noise & 0x87ffU);
      format.write(rank == 0 ? index : rank == 1 ? second : noise, inputs[rank], index);
    }
  }
  return inputs;
}

struct trial {
  const small_float* format;
  op_code step;
  std::vector<bytes> inputs;
  std::vector<float> factors;
  float divisor;
  bytes expected;
};

/// `kernel_of(type, step)` must give the reference's bits for sums of two and scaled sums of three.
template <class KernelOf>
void check_sums(KernelOf kernel_of) {
  static const auto trials = [] {
    std::vector<trial> all;
    for (const small_float& format : small_floats()) {
      all.push_back({&format, op_code::sum, every_value(format, 2), {}, 1, {}});
      all.push_back(
          {&format, op_code::premul_sum, every_value(format, 3), {3, -0.25, 1}, 0.75, {}});
    }
    for (trial& one : all) {
      one.expected = one.format->reduce(one.inputs, one.step, one.factors, one.divisor);
    }
    return all;
  }();
  for (const trial& one : trials) {
    CAPTURE(to_string(one.format->type), name_of(one.step));
    const host::kernel kernel = kernel_of(static_cast<scalar>(one.format->type), one.step);
    CHECK((run(kernel, one.inputs, one.factors, one.divisor) == one.expected));
  }

  // Each product is rounded before it is added, also where the CPU could fuse the two.
  const std::vector<float> factors{1.1F, -0.7F, 3.3F};
  std::vector<bytes> inputs(factors.size(), bytes(1001 * sizeof(float)));
  std::vector<float> sums(1001);
  std::vector<float> scaled_sums(1001);
  for (std::size_t rank = 0; rank < factors.size(); ++rank) {
    for (std::size_t index = 0; index < sums.size(); ++index) {
      const float value = 1 / static_cast<float>(3 + index + (7 * rank));
      std::memcpy(&inputs[rank][index * sizeof value], &value, sizeof value);
      const volatile float scaled = value * factors[rank];
      sums[index] += value;
      scaled_sums[index] += scaled;
    }
  }
  for (const op_code step : {op_code::sum, op_code::premul_sum}) {
    const bytes out = run(kernel_of(scalar::float32, step), inputs, factors);
    const auto& expected = step == op_code::sum ? sums : scaled_sums;
    CHECK(std::memcmp(out.data(), expected.data(), out.size()) == 0);
  }
}

void check_sums_with(host::instruction_set set) {
  check_sums([set](scalar type, op_code step) { return host::kernel_for(type, step, set); });
}

TEST_CASE("the portable kernels give the reference's bits") {
  check_sums_with(host::instruction_set::portable);
}

TEST_CASE("the AVX2 kernels give the reference's bits") {
  if (host::widest_instruction_set() < host::instruction_set::avx2) SKIP("this CPU lacks AVX2");
  check_sums_with(host::instruction_set::avx2);
}

TEST_CASE("the AVX-512 kernels give the reference's bits") {
  if (host::widest_instruction_set() < host::instruction_set::avx512) {
    SKIP("this CPU lacks AVX-512");
  }
  check_sums_with(host::instruction_set::avx512);
}

template <class Format>
host::kernel split_into_narrow_vectors(op_code step) {
  return step == op_code::sum ? &host::portable_kernel<Format, host::add>
                              : &host::portable_kernel<Format, host::add_scaled>;
}

TEST_CASE("the source of the AVX-512 kernels gives those bits on any CPU") {
  check_sums([](scalar type, op_code step) {
    if (type == scalar::float32)
      return split_into_narrow_vectors<host::native_format<float, 64>>(step);
    host::kernel found = nullptr;
    spancl::detail::visit_encoding(type, [&]<class Encoding>(Encoding) {
      found = split_into_narrow_vectors<host::small_float_format<Encoding, 64>>(step);
    });
    return found;
  });
}

TEST_CASE("products, minima and maxima of small floats hold for every value") {
  for (const small_float& format : small_floats()) {
    CAPTURE(to_string(format.type));
    const auto inputs = every_value(format, 2);
    const auto result_of = [&](op_code step) {
      return run(host::kernel_for(static_cast<scalar>(format.type), step, {}), inputs, {});
    };
    CHECK((result_of(op_code::prod) == format.reduce(inputs, op_code::prod, {})));
    const bytes least = result_of(op_code::minimum);
    const bytes most = result_of(op_code::maximum);
    int wrong = 0;
    for (std::size_t index = 0; index < least.size() / format.width; ++index) {
      const auto at = [&](const bytes& data) { return format.value(format.read(data, index)); };
      const auto differs = [](float a, float b) {
        return a != b && !(std::isnan(a) && std::isnan(b));
      };
      wrong += int{differs(at(least), std::fmin(at(inputs[0]), at(inputs[1])))};
      wrong += int{differs(at(most), std::fmax(at(inputs[0]), at(inputs[1])))};
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("the conversions for MPI hold for every value") {
  for (const small_float& format : small_floats()) {
    CAPTURE(to_string(format.type));
    const auto inputs = every_value(format, 1);
    const std::size_t count = inputs[0].size() / format.width;
    bytes floats(count * sizeof(float));
    bytes out(inputs[0].size());
    spancl::detail::visit_encoding(static_cast<scalar>(format.type), [&]<class Encoding>(Encoding) {
      host::widen<Encoding>(inputs[0].data(), 1.25, floats.data(), count);
      host::narrow<Encoding>(floats.data(), 0.75, out.data(), count);
    });
    CHECK((out == format.reduce(inputs, op_code::sum, {1.25}, 0.75)));
  }
}

}  // namespace
