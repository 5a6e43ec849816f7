// The order in which a batch runs the steps of its calls.

#include "fixture.hpp"

#include <catch2/catch_test_macros.hpp>

#include <vector>

namespace fixture {

TEST_CASE("a group's own transfers do not cross those inside a collective", "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  const int peer = 1 - pair.rank();
  const auto seven = upload<int>({7});
  const auto nines = upload<int>({9, 9});
  auto received = upload<int>({0});
  auto exchanged = upload<int>({0, 0, 0, 0});
  spancl::grouped(pair, [&] {
    spancl::send(pair, seven, peer);
    spancl::all_to_all_v(pair, nines, slice(exchanged, 0, 2), {1, 1}, {1, 1});
    spancl::all_to_all(pair, nines, slice(exchanged, 2, 2));
    spancl::recv(pair, received, peer);
  });
  CHECK(download(received) == ints{7});
  CHECK(download(exchanged) == ints{9, 9, 9, 9});
}

TEST_CASE("layouts, lists and routings need not outlive their call in a group", "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  const auto in = upload(own<ints>(pair, {{1, 2, 3}, {4, 5, 6}}));
  auto out = upload(repeated<int>(16, 0));
  const int count = own<int>(pair, {2, 4});
  spancl::grouped(pair, [&] {
    spancl::all_to_all_v(pair, in, slice(out, 0, count), {1, 2}, {count / 2, count / 2});
    // Each list takes the place of the one before it.
    for (const int at : {4, 8}) {
      spancl::all_to_all_v(
          pair, std::vector{slice(in, 0, 1), slice(in, 1, 2)},
          std::vector{slice(out, at, count / 2), slice(out, at + (count / 2), count / 2)});
    }
    spancl::dispatch(pair, in, slice(out, 12, count),
                     spancl::routing({1, 2, 1, 2}, 2, pair.rank()));
    const std::vector<spancl::layout> in_their_memory(8, {1000, 1000});
  });
  ints expected;
  for (int call = 0; call < 4; ++call) {
    for (const int value : own<ints>(pair, {{1, 4, 0, 0}, {2, 3, 5, 6}})) expected.push_back(value);
  }
  CHECK(download(out) == expected);
}

TEST_CASE("the calls along a dimension share a group with other calls", "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  const auto in = upload(own<ints>(pair, {{1, 2, 3, 4}, {10, 20, 30, 40}}));
  auto gathered = upload(repeated<int>(8, 0));
  auto scattered = upload(repeated<int>(2, 0));
  auto summed = upload(repeated<int>(4, 0));
  auto scratch = upload(repeated<int>(12, 0));
  spancl::grouped(pair, [&] {
    spancl::all_gather_along(pair, in, gathered, slice(scratch, 0, 8), {{2, 2}, 1});
    spancl::all_reduce(pair, in, summed, spancl::sum);
    spancl::reduce_scatter_along(pair, in, scattered, slice(scratch, 8, 4), {{2, 2}, 1},
                                 spancl::sum);
  });
  CHECK(download(gathered) == ints{1, 2, 10, 20, 3, 4, 30, 40});
  CHECK(download(scattered) == own<ints>(pair, {{11, 33}, {22, 44}}));
  CHECK(download(summed) == ints{11, 22, 33, 44});
}

}  // namespace fixture
