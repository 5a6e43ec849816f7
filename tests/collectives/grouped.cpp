// The order in which a batch runs the steps of its calls, and a batch that outlives a function.

#include "fixture.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <string>
#include <thread>
#include <utility>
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

TEST_CASE("a group is opened in one function and launched in another", "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  const int peer = 1 - pair.rank();
  const auto in = upload(own<ints>(pair, {{1, 2, 3, 4}, {10, 20, 30, 40}}));
  auto halo = upload(repeated<int>(4, 0));
  auto exchanged = upload(repeated<int>(4, 0));
  auto scratch = upload(repeated<int>(8, 0));
  const auto begin_exchange = [&] {
    auto opened = spancl::grouped(pair);
    spancl::recv(pair, halo, peer);
    return opened;
  };
  spancl::call_batch batch;
  for (int step = 0; step < 2; ++step) {
    CHECK(!batch);
    batch = begin_exchange();
    CHECK(batch);
    spancl::all_to_all_along(pair, in, exchanged, scratch, {{2, 2}, 1}, 0);
    spancl::send(pair, in, peer);
    batch.launch();
    CHECK(download(halo) == own<ints>(pair, {{10, 20, 30, 40}, {1, 2, 3, 4}}));
    CHECK(download(exchanged) == own<ints>(pair, {{1, 3, 10, 30}, {2, 4, 20, 40}}));
  }
  CHECK_THROWS_WITH(batch.launch(), Catch::Matchers::ContainsSubstring("the batch is empty"));
}

TEST_CASE("the last open group to end launches the calls of all", "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  const auto in = upload<int>({pair.rank() + 5});
  auto out = upload<int>({0});
  auto first = spancl::grouped(world());
  spancl::recv(pair, out, 1 - pair.rank());
  spancl::call_batch second;
  spancl::grouped(pair, [&] { second = spancl::grouped(pair); });
  first.launch();
  spancl::send(pair, in, 1 - pair.rank());
  second.launch();
  CHECK(download(out) == own<ints>(pair, {{6}, {5}}));
}

TEST_CASE("an open group keeps its communicator") {
  auto ones = upload<int>({1});
  const auto open = [&] {
    const communicator temporary = spare_world("temporary");
    auto opened = spancl::grouped(temporary);
    spancl::all_reduce(temporary, ones, spancl::sum);
    return opened;
  };
  open().launch();
  CHECK(download(ones) == ints{world().size()});
}

TEST_CASE("a group that is not launched is dropped", "[pair]") {
  using Catch::Matchers::ContainsSubstring;
  const communicator doomed = spare_world("doomed");
  auto ones = upload<int>({1});
  auto outer = spancl::grouped(world());
  {
    const auto inner = spancl::grouped(doomed);
    spancl::all_reduce(doomed, ones, spancl::sum);
  }
  SECTION("alone") {
    outer = {};
    CHECK_THROWS_WITH(doomed.synchronize(), ContainsSubstring("dropped without launch()"));
  }
  SECTION("with the group around it") {
    CHECK_THROWS_WITH(outer.launch(), ContainsSubstring("nothing was launched"));
  }
  CHECK((doomed.failed() && !outer));
  CHECK(download(ones) == ints{1});
}

TEST_CASE("another thread cannot launch a group, which stays open") {
  auto ones = upload<int>({1});
  auto batch = spancl::grouped(world());
  spancl::all_reduce(world(), ones, spancl::sum);
  std::string refusal;
  std::thread([&] { refusal = refusal_of([&] { batch.launch(); }); }).join();
  CHECK_THAT(refusal,
             Catch::Matchers::EndsWith("another thread than the one that opened the group"));
  batch.launch();
  CHECK(download(ones) == ints{world().size()});
}

}  // namespace fixture
