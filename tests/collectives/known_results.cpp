// Calls as users write them, with results that are known without the reference.

#include "fixture.hpp"

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <utility>
#include <vector>

namespace fixture {
namespace {

template <class T, class Op>
std::vector<T> all_reduced(const communicator& comm, const std::vector<T>& mine, const Op& op) {
  auto data = upload(mine);
  spancl::all_reduce(comm, data, op);
  return download(data);
}

}  // namespace

TEST_CASE("ranks that hold nothing pass null spans and still take part", "[trio]") {
  const communicator trio = first_ranks(3);
  if (!trio) return;
  const std::span<int> nothing;
  auto mine = upload(own<ints>(trio, {{1, 2}, {}, {3}}));
  auto all = upload<int>({0, 0, 0});
  spancl::all_gather_v(trio, trio.rank() == 1 ? nothing : std::span(mine.data(), mine.size()), all,
                       {2, 0, 1});
  spancl::all_gather_v(trio, nothing, nothing, {0, 0, 0});
  spancl::reduce_scatter_v(trio, nothing, nothing, {0, 0, 0}, spancl::sum);

  auto arrived = upload<int>({0, 0});
  const spancl::layout sent{0, trio.rank() == 0 ? 2 : 0, 0};
  spancl::all_to_all_v(trio, trio.rank() == 0 ? slice(mine, 0, 2) : nothing,
                       trio.rank() == 1 ? slice(arrived, 0, 2) : nothing, sent,
                       spancl::exchange_layout(trio, sent));
  CHECK(all_reduced<int>(trio, {1}, spancl::sum) == ints{3});
  CHECK(download(all) == ints{1, 2, 3});
  CHECK(download(arrived) == (trio.rank() == 1 ? ints{1, 2} : ints{0, 0}));
}

TEST_CASE("int16 moves as bytes, and a reduced bool is 0 or 1", "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  using shorts = std::vector<std::int16_t>;
  const auto mine = upload(own<shorts>(pair, {{-1, 2}, {3, -5}}));
  buffer<std::int16_t> all(4);
  spancl::all_gather(pair, mine, all);
  CHECK(download(all) == shorts{-1, 2, 3, -5});

  using bytes = std::vector<std::uint8_t>;
  auto flags = upload(own<bytes>(pair, {{1, 0, 1, 9, 9, 9}, {1, 0, 0, 9, 9, 9}}));
  const std::span bools(reinterpret_cast<bool*>(flags.data()), 6);
  spancl::all_reduce(pair, bools.first(3), bools.last(3), spancl::logical_or);
  spancl::all_reduce(pair, bools.first(3), std::logical_and<>());
  CHECK(download(flags) == bytes{1, 0, 0, 1, 0, 1});
}

TEST_CASE("sums and products of integers wrap", "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  using int8s = std::vector<std::int8_t>;
  const auto mine = own<int8s>(pair, {{100, -3, 3, -128}, {100, 0, 0, -1}});
  CHECK(all_reduced(pair, mine, spancl::sum) == int8s{-56, -3, 3, 127});
  CHECK(all_reduced(pair, mine, spancl::prod) == int8s{16, 0, 0, -128});

  constexpr std::uint64_t top = std::uint64_t{1} << 63U;
  const auto large = own<std::uint64_t>(pair, {top, 3});
  CHECK(spancl::all_reduce_value(pair, large, spancl::avg) == (top / 2) + 1);
  CHECK(spancl::all_reduce_value(pair, large, spancl::maximum) == top);
}

TEMPLATE_TEST_CASE("unsigned numbers are compared as unsigned", "[pair]", std::uint8_t,
                   std::uint32_t, std::uint64_t) {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  constexpr TestType large = std::numeric_limits<TestType>::max() - 5;
  const auto at_root = [&](const auto& op) {
    auto data = upload(std::vector{own<TestType>(pair, {3, large})});
    spancl::reduce(pair, data, op, 0);
    return download(data).front();
  };
  CHECK(at_root(spancl::maximum) == large);
  CHECK(at_root(spancl::minimum) == own<TestType>(pair, {3, large}));
}

TEST_CASE("avg scales floats before it adds them, so the largest value does not overflow",
          "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  const std::vector largest{std::numeric_limits<float>::max()};
  CHECK(all_reduced(pair, largest, spancl::avg) == largest);
}

TEST_CASE("a group of one rank scales every element") {
  const communicator alone = first_ranks(1);
  if (!alone) return;
  const auto check = [&](std::size_t count, const auto& op, float expected) {
    const auto in = upload(std::vector<float>(count, 3));
    for (int call = 0; call < 3; ++call) {
      auto out = upload(std::vector<float>(count, 0));
      if (call == 0) spancl::all_reduce(alone, in, out, op);
      if (call == 1) spancl::reduce(alone, in, out, op, 0);
      if (call == 2) spancl::reduce_scatter(alone, in, out, op);
      const std::vector<float> result = download(out);
      CHECK(std::cmp_equal(std::count(result.begin(), result.end(), expected), count));
    }
  };
  for (const std::size_t count : {5U, 4096U, 4097U, 1048584U}) {
    check(count, spancl::avg, 3);
    check(count, spancl::premul_sum(2), 6);
  }
}

TEST_CASE("minimum and maximum ignore NaN unless every rank holds it, and sum does not") {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const bool is_last = world().rank() == world().size() - 1;
  const std::vector mine{world().rank() == 0 ? -2 : nan, is_last ? 5 : nan, nan};
  for (const auto& result :
       {all_reduced(world(), mine, spancl::minimum), all_reduced(world(), mine, spancl::maximum)}) {
    CHECK((result[0] == -2 && result[1] == 5 && std::isnan(result[2])));
  }
  CHECK(std::isnan(all_reduced<float>(world(), {is_last ? nan : 1}, spancl::sum)[0]));
}

TEST_CASE("premul_sum converts a literal, and the standard functors are ops") {
  const int size = world().size();
  const std::vector<float> mine{4, -8};
  CHECK(all_reduced(world(), mine, spancl::premul_sum(0.25)) ==
        sequence<float>(2, size, -3 * size));
  CHECK(all_reduced<int>(world(), {1}, spancl::premul_sum(world().rank())) ==
        ints{size * (size - 1) / 2});
  CHECK(all_reduced<int>(world(), {3}, std::plus<>()) == ints{3 * size});
  CHECK(all_reduced<int>(world(), {2}, std::multiplies<int>()) == ints{1 << size});
}

TEST_CASE("the blocking forms return values, counts and data", "[many]") {
  const int rank = world().rank();
  const int size = world().size();
  spancl::barrier(world());
  CHECK(spancl::all_reduce_value(world(), rank + 1, spancl::sum) == size * (size + 1) / 2);
  CHECK(spancl::all_reduce_value(world(), rank == size - 1, spancl::logical_or));
  CHECK(spancl::all_reduce_value(world(), std::complex(1.0, 2.0 * rank), spancl::sum) ==
        std::complex<double>(size, size * (size - 1)));

  constexpr std::int64_t huge = std::int64_t{1} << 40;
  const spancl::layout ascending(sequence<int>(size, 0));
  CHECK(spancl::exchange_layout(world(), rank * huge) == ascending.scaled(huge));
  CHECK(spancl::exchange_layout(world(), spancl::layout(sequence<int>(size, 100 * rank))) ==
        spancl::layout(sequence<int>(size, rank, 100)));

  const auto mine = upload(sequence<int>(rank, rank * (rank - 1) / 2));
  const auto [data, blocks] = spancl::all_gather_v(world(), mine);
  CHECK(blocks == ascending);
  CHECK(to_host(data) == sequence<int>(size * (size - 1) / 2, 0));
  CHECK(to_host(spancl::all_gather_v(world(), slice(mine, 0, 0)).data).empty());
}

TEST_CASE("groups nest and span communicators, and only the outermost launches", "[many]") {
  const communicator other = spare_world("other");
  const int rank = world().rank();
  const int size = world().size();
  const int previous = (rank + size - 1) % size;
  auto data = upload<int>({rank, -1, 1, rank});
  spancl::grouped(world(), [] {});
  spancl::grouped(world(), [&] {
    // If this were launched alone, every rank would wait for a send that never comes.
    spancl::grouped(world(), [&] { spancl::recv(world(), slice(data, 1, 1), previous); });
    spancl::all_reduce(other, slice(data, 2, 1), spancl::sum);
    spancl::grouped(other, [&] {
      spancl::send(world(), slice(data, 0, 1), (rank + 1) % size);
      spancl::broadcast(other, slice(data, 3, 1), size - 1);
    });
  });
  CHECK(download(data) == ints{rank, previous, size, size - 1});
}

TEST_CASE("supports tells native from composed, by enum and by name") {
  const std::vector<spancl::collective> native = native_collectives();
  const std::vector<spancl::collective> available = spancl::available_collectives(world());
  std::string names;
  for (const spancl::collective kind : available) {
    CAPTURE(to_string(kind));
    const bool is_native = std::count(native.begin(), native.end(), kind) == 1;
    const auto expected = is_native ? spancl::support::native : spancl::support::composed;
    CHECK(spancl::supports(world(), kind) == expected);
    CHECK(spancl::supports(world(), to_string(kind)) == expected);
    names.append(to_string(kind)).append(" ");
  }
  CHECK(names ==
        "all_reduce reduce broadcast all_gather reduce_scatter gather scatter all_to_all "
        "all_gather_v reduce_scatter_v gather_v scatter_v all_to_all_v all_gather_along "
        "reduce_scatter_along send recv barrier all_to_all_along dispatch combine send_recv ");
  for (const char* unknown : {"scan", "", "ALL_REDUCE", "split"}) {
    CHECK(spancl::supports(world(), unknown) == spancl::support::none);
  }
}

#ifndef TEST_HOST_BACKEND
TEST_CASE("premul_sum reads a device scalar when the collective runs") {
  auto factor = upload<float>({1});
  spancl::all_reduce(world(), factor, spancl::sum);
  const spancl::premul_sum op(spancl::device_scalar(factor.data()));
  CHECK(all_reduced<float>(world(), {3}, op) ==
        repeated<float>(1, 3 * world().size() * world().size()));
}

TEST_CASE("a type and an op that are known only at run time select the call") {
  const int size = world().size();
  const std::vector<std::pair<ncclRedOp_t, int>> results{
      {ncclSum, size * (size + 1)}, {ncclMin, 2}, {ncclMax, 2 * size}, {ncclAvg, size + 1}};
  for (const auto& result : results) {
    auto data = upload<std::int64_t>({2 * (world().rank() + 1)});
    void* untyped = data.data();
    spancl::visit(ncclInt64, [&]<class T>(std::type_identity<T>) {
      spancl::all_reduce(world(), std::span(static_cast<T*>(untyped), 1), result.first);
    });
    CHECK(download(data)[0] == result.second);
  }
}
#endif

}  // namespace fixture
