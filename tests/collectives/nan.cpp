// Checked mode's search for a NaN.

#include "fixture.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <bit>
#include <complex>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

namespace fixture {
namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

communicator nan_checking_world() {
  static_cast<void>(world());  // which starts MPI
  return another_world({.check_nan = true});
}

/// The last rank's values have NaNs from `index` on.
template <class T>
buffer<T> spoilt_on_last_rank(const communicator& comm, int count, int index, T nan, T good = {}) {
  std::vector<T> values(static_cast<std::size_t>(count), good);
  if (comm.rank() == comm.size() - 1) std::fill(values.begin() + index, values.end(), nan);
  return upload(values);
}

/// The last rank must refuse the call for `cause`, and the others must be told so.
template <class Attempt>
void check_nan_found(const communicator& comm, const std::string& cause, const Attempt& attempt) {
  using Catch::Matchers::ContainsSubstring;
  if (comm.rank() == comm.size() - 1) {
    CHECK_THAT(refusal_of(attempt), Catch::Matchers::EndsWith(": " + cause));
  } else {
    CHECK_THROWS_WITH(attempt(),
                      ContainsSubstring(text("global rank ", comm.size() - 1, " refused")) &&
                          ContainsSubstring(cause));
  }
}

/// `largest` is the greatest magnitude that is not a NaN, which is infinity if the type has one.
template <class T, class Bits>
void check_format(const communicator& comm, Bits largest) {
  const auto sign = static_cast<Bits>(Bits{1} << (8 * sizeof(Bits) - 1));
  for (const Bits with : {Bits{0}, sign}) {
    const auto good = std::bit_cast<T>(static_cast<Bits>(largest | with));
    const auto nan = std::bit_cast<T>(static_cast<Bits>((largest + 1) | with));
    auto values = spoilt_on_last_rank(comm, 9, 5, nan, good);
    check_nan_found(comm, "input has a NaN at index 5",
                    [&] { spancl::broadcast(comm, values, comm.size() - 1); });
  }
}

}  // namespace

TEST_CASE("a NaN is refused with its rank, call, label and index, before it spreads") {
  const communicator comm = nan_checking_world();
  const int last = comm.size() - 1;
  constexpr int count = (1 << 20) + 9;  // more than is read at once
  auto values = spoilt_on_last_rank(comm, count, count - 2, not_a_number, 1.F);
  using Catch::Matchers::ContainsSubstring;
  CHECK_THROWS_WITH(spancl::all_reduce(comm.labelled("fc1"), values, spancl::sum),
                    ContainsSubstring("all_reduce") && ContainsSubstring("labelled \"fc1\"") &&
                        ContainsSubstring(text("rank ", last)) && ContainsSubstring("nan.cpp:") &&
                        ContainsSubstring(text("input has a NaN at index ", count - 2)));
  CHECK(download(values).front() == 1);
  spancl::all_reduce(comm, slice(values, 0, 4), spancl::sum);
  CHECK(download(values).front() == static_cast<float>(comm.size()));
}

TEST_CASE("each floating-point format has its NaNs, and infinities pass") {
  const communicator comm = nan_checking_world();
  check_format<double>(comm, std::uint64_t{0x7ff0000000000000});
  check_format<float>(comm, std::uint32_t{0x7f800000});
  check_format<half>(comm, std::uint16_t{0x7c00});
  check_format<bfloat16>(comm, std::uint16_t{0x7f80});
#ifndef TEST_HOST_BACKEND
  check_format<__nv_fp8_e5m2>(comm, std::uint8_t{0x7c});
  check_format<__nv_fp8_e4m3>(comm, std::uint8_t{0x7e});
#endif
  auto pairs = spoilt_on_last_rank(comm, 4, 3, std::complex<float>(0, not_a_number));
  check_nan_found(comm, "input has a NaN at index 3",
                  [&] { spancl::all_reduce(comm, pairs, spancl::sum); });
  auto same_bits = upload<int>({std::bit_cast<int>(not_a_number)});
  CHECK_NOTHROW(spancl::broadcast(comm, same_bits, 0));
  comm.synchronize();
}

TEST_CASE("a NaN in what a call only overwrites is no fault") {
  const communicator comm = nan_checking_world();
  std::vector<float> start(static_cast<std::size_t>(comm.size()), not_a_number);
  start.at(static_cast<std::size_t>(comm.rank())) = 2;
  auto all = upload(start);
  spancl::all_gather(comm, slice(all, comm.rank(), 1), all);
  CHECK(download(all) == repeated<float>(comm.size(), 2));
  auto one = upload<float>({comm.rank() == 0 ? 3 : not_a_number});
  spancl::broadcast(comm, one, 0);
  CHECK(download(one) == std::vector<float>{3});
}

TEST_CASE("a NaN is found in a layout's blocks, and in a host value") {
  const communicator comm = nan_checking_world();
  const int n = comm.size();
  const spancl::layout pairs(repeated<int>(n, 2));
  auto in = spoilt_on_last_rank(comm, 2 * n, (2 * n) - 1, not_a_number);
  auto out = upload(repeated<float>(2, 0));
  check_nan_found(comm, text("input has a NaN at index ", (2 * n) - 1),
                  [&] { spancl::reduce_scatter_v(comm, in, out, pairs, spancl::sum); });
  check_nan_found(comm, "input has a NaN at index 0", [&] {
    return spancl::all_reduce_value(comm, comm.rank() == n - 1 ? not_a_number : 0, spancl::sum);
  });
}

TEST_CASE("a grouped call's input is searched as it is when the group ends") {
  const communicator comm = nan_checking_world();
  const auto fill = [](buffer<float>& data, float value) {
#ifdef TEST_HOST_BACKEND
    data.front() = value;
#else
    cudaMemcpy(data.data(), &value, sizeof value, cudaMemcpyHostToDevice);
#endif
  };
  auto first = upload<float>({0});
  auto late = upload<float>({not_a_number});
  const auto reduce_both = [&](float value) {
    spancl::grouped(comm, [&] {
      spancl::all_reduce(comm, first, spancl::sum);
      spancl::all_reduce(comm.labelled("late"), late, spancl::sum);
      fill(late, value);
    });
  };
  reduce_both(1);
  CHECK(download(late) == repeated<float>(1, comm.size()));
  using Catch::Matchers::ContainsSubstring;
  CHECK_THROWS_WITH(
      reduce_both(comm.rank() == comm.size() - 1 ? not_a_number : 1),
      ContainsSubstring("labelled \"late\"") && ContainsSubstring("input has a NaN at index 0"));
}

TEST_CASE("the others hear of a group that one rank refuses as it ends", "[pair]") {
  const communicator comm = nan_checking_world();
  auto values = upload<float>({1, 1});
  const auto reduce_twice = [&] {
    spancl::all_reduce(comm, slice(values, 0, 1), spancl::sum);
    spancl::all_reduce(comm, slice(values, comm.rank() == 1 ? 0 : 1, 1), spancl::sum);
  };
  CHECK_THROWS_WITH(spancl::grouped(comm, reduce_twice),
                    Catch::Matchers::ContainsSubstring("overlaps"));
}

#ifndef TEST_HOST_BACKEND
TEST_CASE("the search for a NaN follows the stream, reads a device factor and spares a capture") {
  const communicator parent = nan_checking_world();
  const auto stream = spancl::detail::create_stream(parent.device(), false);
  const auto comm = parent.on(stream.get());
  auto values = upload<float>({1, 1});
  auto factor = spoilt_on_last_rank(parent, 1, 0, not_a_number, 1.F);
  check_nan_found(parent, "the factor is a NaN", [&] {
    spancl::all_reduce(comm, values, spancl::premul_sum(spancl::device_scalar(factor.data())));
  });
  const auto graph = spancl::capture(comm, [&] { spancl::all_reduce(comm, values, spancl::sum); });
  graph.launch();
  comm.synchronize();
  CHECK(download(values) == repeated<float>(2, comm.size()));
  if (comm.rank() == comm.size() - 1) cudaMemsetAsync(values.data() + 1, 0xff, 4, stream.get());
  check_nan_found(parent, "input has a NaN at index 1",
                  [&] { spancl::all_reduce(comm, values, spancl::sum); });
}
#endif

}  // namespace fixture
