// Factors and means that do not fit the element are kept in full, or refused.

#include "fixture.hpp"

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

namespace fixture {

TEST_CASE("a factor that the element cannot hold is refused") {
  using spancl::premul_sum;
  const communicator& comm = world();
  auto one = upload<int>({1});
  auto real = upload<float>({1});
  auto byte = upload<std::uint8_t>({1});
  const spancl::any_span untyped(slice(one, 0, 1));
  const auto cause = [](const char* factor, const char* type) {
    return text("the factor of premul_sum is ", factor, ", which ", type, " cannot hold");
  };
  const premul_sum large(std::int64_t{1} << 32U);
  CHECK_REFUSED(comm, all_reduce(comm, one, large), cause("4294967296", "int32"));
  CHECK_REFUSED(comm, all_reduce(comm, untyped, large), cause("4294967296", "int32"));
  CHECK_REFUSED(comm, all_reduce_value(comm, 1, large), cause("4294967296", "int32"));
  CHECK_REFUSED(comm, reduce(comm, byte, premul_sum(256), 0), cause("256", "uint8"));
  CHECK_REFUSED(comm, reduce(comm, byte, premul_sum(-1), 0), cause("-1", "uint8"));
  CHECK_REFUSED(comm, all_reduce(comm, real, premul_sum(1e39)), cause("1e+39", "float32"));
  CHECK_REFUSED(comm, all_reduce(comm, real, premul_sum(1e-44)), cause("1e-44", "float32"));

  // The limits themselves, and a number that is only rounded.
  const auto from_first = [&](auto value, auto factor) {
    return spancl::all_reduce_value(comm, comm.rank() == 0 ? value : 0, premul_sum(factor));
  };
  constexpr auto largest = std::numeric_limits<std::uint64_t>::max();
  CHECK(from_first(1, -(std::int64_t{1} << 31U)) == std::numeric_limits<int>::min());
  CHECK(from_first(std::uint64_t{1}, largest) == largest);
  CHECK(from_first(1.0F, 0.1) == 0.1F);
}

TEST_CASE("a factor beyond the range of a 16-bit float does not become infinite", "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  auto bits = upload<std::uint16_t>({0x1400});  // 2^-10
  const std::span halves(reinterpret_cast<half*>(bits.data()), 1);
  const spancl::premul_sum scaled(65536);
#ifdef TEST_HOST_BACKEND
  spancl::all_reduce(pair, halves, scaled);
  CHECK(download(bits)[0] == 0x5800);  // 2^7
#else
  CHECK_REFUSED(pair, all_reduce(pair, halves, scaled),
                "the factor of premul_sum is 65536, which float16 cannot hold");
#endif
}

#ifdef TEST_HOST_BACKEND
TEMPLATE_TEST_CASE("the mean of integers is exact, and rounded towards zero", "[many]", std::int8_t,
                   std::uint8_t, std::int32_t, std::uint32_t, std::int64_t, std::uint64_t) {
  using numbers = std::vector<TestType>;
  const communicator& comm = world();
  constexpr TestType high = std::numeric_limits<TestType>::max();
  constexpr TestType low = std::numeric_limits<TestType>::min();
  // One rank that is a step nearer to zero decides the mean.
  constexpr TestType below_high = high - 1;
  constexpr TestType above_low = low == 0 ? 0 : low + 1;
  const numbers mean{high, low, below_high, above_low};
  const numbers mine = comm.rank() == 0 ? mean : numbers{high, low, high, low};

  numbers out(4);
  spancl::all_reduce(comm, mine, out, spancl::avg);  // in shared memory
  CHECK(out == mean);
  out = mine;
  spancl::reduce(comm, out, spancl::avg, 0);  // through MPI
  CHECK(out == (comm.rank() == 0 ? mean : mine));
  CHECK(spancl::all_reduce_value(comm, mine[2], spancl::avg) == below_high);
}
#else
TEST_CASE("NCCL's mean of 8-bit integers is refused, and a wider one is rounded towards zero",
          "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  auto bytes = upload<std::int8_t>({100});
  const std::string cause = "NCCL's avg of 8-bit integers wraps around in 8 bits; use a wider type";
  CHECK_REFUSED(pair, all_reduce(pair, bytes, spancl::avg), cause);
  CHECK_REFUSED(pair, all_reduce_value(pair, std::uint8_t{200}, ncclAvg), cause);
  CHECK(spancl::all_reduce_value(pair, own<int>(pair, {-3, 0}), spancl::avg) == -1);
}
#endif

}  // namespace fixture
