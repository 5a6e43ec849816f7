// Exchanging several layouts at once, and counts that are in the backend's memory.

#include "fixture.hpp"

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace fixture {
namespace {

using layouts = std::vector<spancl::layout>;

/// Such a view is read in the backend's memory, on the host too.
template <class Buffer>
spancl::any_span untyped(const Buffer& counts) {
  return spancl::any_span(std::span(counts.data(), counts.size()));
}

}  // namespace

TEST_CASE("several layouts are exchanged in one round") {
  const communicator comm = spare_world("columns");
  const int n = comm.size();
  const int rank = comm.rank();
  const layouts gathered{spancl::layout(sequence<int>(n, 0)), spancl::layout(repeated<int>(n, 7))};
  CHECK(spancl::exchange_layouts(comm, {rank, 7}) == gathered);
  CHECK(spancl::exchange_layouts(comm, ints{rank, 7}) == gathered);

  // Rank s sends rank r 10 s + r rows, and 100 s + 2 r characters.
  const layouts sent{spancl::layout(sequence<int>(n, 10 * rank)),
                     spancl::layout(sequence<int>(n, 100 * rank, 2))};
  const layouts received{spancl::layout(sequence<int>(n, rank, 10)),
                         spancl::layout(sequence<int>(n, 2 * rank, 100))};
  CHECK(spancl::exchange_layouts(comm, sent) == received);
  CHECK(spancl::exchange_layouts(comm, {sent[0], sent[1]}) == received);
  CHECK(spancl::exchange_layouts(comm, layouts()).empty());
  CHECK(spancl::exchange_layouts(comm, ints()).empty());
  CHECK_THAT(comm.history(),
             Catch::Matchers::ContainsSubstring("call 4, exchange_layouts of layouts of 2 int64"));
  CHECK_REFUSED(comm, exchange_layouts(comm, {1, rank == n - 1 ? -4 : 1}), "in layout 1, rank ",
                n - 1, " has the negative count -4");
}

TEMPLATE_TEST_CASE("counts are read after the work that makes them", "", int, unsigned,
                   std::int64_t, std::size_t) {
  const communicator& comm = world();
  const int n = comm.size();
  const int rank = comm.rank();
  const auto made = upload(sequence<TestType>(n * n, 0));
  for (int turn = 0; turn < 2; ++turn) {  // a form's first call takes another way
    auto counts = upload(repeated<TestType>(n, 0));
    spancl::scatter(comm, made, counts, 0);
    const auto [sent, received] = spancl::exchange_counts(comm, counts);
    CHECK(sent == spancl::layout(sequence<int>(n, n * rank)));
    CHECK(received == spancl::layout(sequence<int>(n, rank, n)));
    CHECK(spancl::exchange_counts(comm, untyped(counts)).received == received);
    CHECK(spancl::exchange_layouts(comm, untyped(counts)).back() ==
          spancl::layout(sequence<int>(n, n - 1, n)));
    CHECK(spancl::exchange_routing(comm, untyped(counts)).received_by_sender() == received);
  }
}

TEST_CASE("wrong counts in the backend's memory are refused") {
  const communicator& comm = world();
  const int n = comm.size();
  const auto too_many = upload(repeated<int>(n + 1, 1));
  CHECK_REFUSED(comm, exchange_counts(comm, too_many), "the list of counts has ", n + 1,
                " entries, but there are ", n, " ranks");
  const auto none = upload(ints());
  CHECK_REFUSED(comm, exchange_routing(comm, untyped(none)), "0 counts do not divide evenly among ",
                n, " ranks");
  const auto reals = upload(repeated<float>(n, 1));
  CHECK_REFUSED(comm, exchange_counts(comm, untyped(reals)),
                "the counts must be a range of integers on the host, or a buffer of 32- or 64-bit "
                "integers");
#ifndef TEST_HOST_BACKEND
  CHECK_REFUSED(comm, exchange_routing(comm, slice(too_many, 0, n)),
                "the counts are in device memory; pass them as a spancl::any_span");
#endif

  ints counts = repeated<int>(2 * n, 1);
  if (comm.rank() == 0) counts.back() = -3;
  const auto negative = upload(counts);
  if (comm.rank() == 0 || comm.rank() == n - 1) {
    CHECK_REFUSED(comm, exchange_routing(comm, untyped(negative)),
                  "rank 0 has the negative count -3 for expert ", (2 * n) - 1);
  } else {
    CHECK(spancl::exchange_routing(comm, untyped(negative)).experts_per_rank() == 2);
  }
}

TEST_CASE("a routing is made from counts that the program has exchanged", "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  const ints sent = own<ints>(pair, {{1, 0, 2, 1}, {1, 1, 1, 0}});
  const ints received = own<ints>(pair, {{1, 0, 1, 1}, {2, 1, 1, 0}});
  const auto plan = spancl::routing::from_exchanged(sent, received, 2, pair.rank());
  const ints rows = own<ints>(pair, {{0, 20, 21, 30}, {100, 110, 120}});
  const auto tokens = upload(rows);
  auto arrived = upload(repeated<int>(3 + pair.rank(), -1));
  auto returned = upload(repeated<int>(4 - pair.rank(), -1));
  spancl::dispatch(pair, tokens, arrived, plan);
  spancl::combine(pair, arrived, returned, plan);
  CHECK(download(arrived) == own<ints>(pair, {{0, 100, 110}, {20, 21, 120, 30}}));
  CHECK(download(returned) == rows);

  using Catch::Matchers::EndsWith;
  const auto make = [](const ints& out, const ints& in, int rank) {
    return spancl::routing::from_exchanged(out, in, 2, rank);
  };
  CHECK_THROWS_WITH(make({1, 1}, {1, 1}, 2), EndsWith("there is no rank 2 among 2"));
  CHECK_THROWS_WITH(make({1, 1}, {1}, 0), EndsWith("2 counts are sent, but 1 received"));
  CHECK_THROWS_WITH(make({1}, {1}, 0), EndsWith("1 counts do not divide evenly among 2 ranks"));
  CHECK_THROWS_WITH(make({1, 1}, {-2, 1}, 1), EndsWith("0 has the negative count -2 for expert 1"));
  CHECK_THROWS_WITH(make({1, 2, 3, 4}, {1, 5, 2, 6}, 0), EndsWith("counts go by sender first"));
}

TEST_CASE("checked mode stops routings that differ only in a pair's experts", "[pair]") {
  static_cast<void>(world());  // which starts MPI
  const auto comm = another_world({.checked = true});
  ints received = repeated<int>(2 * comm.size(), 1);
  if (comm.rank() == 1) {
    received[0] = 0;
    received[1] = 2;
  }
  const auto plan = spancl::routing::from_exchanged(repeated<int>(2 * comm.size(), 1), received,
                                                    comm.size(), comm.rank());
  const auto tokens = upload(repeated<int>(2 * comm.size(), 0));
  auto arrived = upload(repeated<int>(2 * comm.size(), 0));
  CHECK_THROWS_WITH(spancl::dispatch(comm, tokens, arrived, plan),
                    Catch::Matchers::ContainsSubstring("their routings differ"));
}

}  // namespace fixture
