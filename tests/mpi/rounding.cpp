// Every collective that reduces 16- or 8-bit floats computes in float and rounds once.

#include "small_float.hpp"
#include "world.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <bit>
#include <cstdint>
#include <cstring>
#include <random>
#include <span>
#include <vector>

// The library knows FP8 only by CUDA's names, and this program is built without CUDA.
struct __nv_fp8_e4m3 {
  std::uint8_t bits;
};

struct __nv_fp8_e5m2 {
  std::uint8_t bits;
};

namespace {

using namespace host_test;

/// Goes through MPI's collectives, as if the ranks were on several machines, unless `shares`.
spancl::mpi::communicator world_that(bool shares) {
  auto comm = borrow_world();
  if (!shares) state_of(comm).window.do_without();
  return comm;
}

/// Every collective that reduces must turn this rank's `in` into `expected`.
template <class T, class Op>
void check_collectives(const spancl::mpi::communicator& comm, const bytes& given, const Op& op,
                       const bytes& expected) {
  std::vector<T> in(given.size() / sizeof(T));
  std::memcpy(static_cast<void*>(in.data()), given.data(), given.size());
  const auto holds = [&](std::span<const T> out, std::size_t start) {
    return out.empty() ||
           std::memcmp(out.data(), &expected[start * sizeof(T)], out.size_bytes()) == 0;
  };
  std::vector<T> out = in;
  spancl::all_reduce(comm, out, op);
  CHECK(holds(out, 0));

  out.assign(in.size(), T{});
  spancl::reduce(comm, in, out, op, 1);
  if (comm.rank() == 1) CHECK(holds(out, 0));

  const T first = spancl::all_reduce_value(comm, in.front(), op);
  CHECK(holds({&first, 1}, 0));

  const std::size_t each = in.size() / to_size(comm.size());
  out.assign(each, T{});
  spancl::reduce_scatter(comm, std::span(in).first(each * to_size(comm.size())), out, op);
  CHECK(holds(out, each * to_size(comm.rank())));

  std::vector<std::size_t> counts(to_size(comm.size()), each / 3);
  counts.back() += in.size() - (counts.size() * (each / 3));
  const spancl::layout blocks(counts);
  const auto own = std::span(in).subspan(blocks.offset(comm.rank()), blocks.count(comm.rank()));
  spancl::reduce_scatter_v(comm, in, own, blocks, op);
  CHECK(holds(own, blocks.offset(comm.rank())));
}

/// The sums are exact in float, so the order in which MPI adds does not matter.
template <class T>
void check_rounding(const spancl::mpi::communicator& comm, const small_float& format,
                    std::size_t count) {
  CAPTURE(to_string(format.type), count);
  std::mt19937 random(2);
  std::vector<bytes> inputs(to_size(comm.size()), bytes(251 * format.width));
  std::vector<float> factors;
  for (bytes& input : inputs) {
    for (std::size_t index = 0; index < 251; ++index) {
      format.write(format.round(static_cast<float>(random() % 4096) / 64 - 24), input, index);
    }
    factors.push_back(factors.size() % 2 == 0 ? 1.25F : -0.75F);
  }
  const auto repeated = [&](const bytes& period) {
    bytes all;
    while (all.size() < count * sizeof(T)) all.insert(all.end(), period.begin(), period.end());
    all.resize(count * sizeof(T));
    return all;
  };
  const bytes in = repeated(inputs[to_size(comm.rank())]);
  const auto factor =
      std::bit_cast<T>(static_cast<decltype(T::bits)>(format.round(factors[to_size(comm.rank())])));
  const auto ranks = static_cast<float>(comm.size());
  check_collectives<T>(comm, in, spancl::sum, repeated(format.reduce(inputs, op_code::sum, {})));
  check_collectives<T>(comm, in, spancl::avg,
                       repeated(format.reduce(inputs, op_code::sum, {}, ranks)));
  check_collectives<T>(comm, in, spancl::premul_sum(factor),
                       repeated(format.reduce(inputs, op_code::sum, factors)));
}

TEST_CASE("small floats are added in float and rounded once, in every collective", "[results]") {
  const bool shares = GENERATE(true, false);
  CAPTURE(shares);
  const auto comm = world_that(shares);
  const auto check_all = [&](std::size_t count) {
    check_rounding<spancl::bfloat16_bits>(comm, small_floats()[0], count);
    check_rounding<spancl::float16_bits>(comm, small_floats()[1], count);
    check_rounding<__nv_fp8_e4m3>(comm, small_floats()[2], count);
    check_rounding<__nv_fp8_e5m2>(comm, small_floats()[3], count);
  };
  check_all(29);
  if (!shares) state_of(comm).piece_limit = 4096;
  check_all(shares ? 70'001 : 3001);
}

TEST_CASE("a large bfloat16 does not swallow small ones, and the average of ones is one",
          "[many]") {
  const auto comm = world_that(GENERATE(true, false));
  const std::size_t count = GENERATE(8U, 40'000U);
  const small_float& format = small_floats().front();
  const auto filled = [&](float value) {
    bytes all(2 * count);
    const unsigned bits = format.round(value);
    for (std::size_t index = 0; index < count; ++index) format.write(bits, all, index);
    return all;
  };
  // Above 256 bfloat16 has only even numbers, so 263 is a tie.
  const std::vector<float> totals{256, 256, 258, 260, 260, 260, 262, 264};
  using T = spancl::bfloat16_bits;
  check_collectives<T>(comm, filled(comm.rank() == 0 ? 256 : 1), spancl::sum,
                       filled(totals.at(to_size(comm.size() - 1))));
  check_collectives<T>(comm, filled(1), spancl::avg, filled(1));
  const bytes largest = filled(format.value(0x7f7f));
  check_collectives<T>(comm, largest, spancl::avg, largest);
}

}  // namespace
