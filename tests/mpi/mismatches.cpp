// Calls that differ on the host backend, with no store and under default settings.

#include "support/matrix_view.hpp"
#include "world.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace mismatches {
namespace {

using Catch::Matchers::ContainsSubstring;
using spancl::all_reduce, spancl::all_reduce_value, spancl::all_to_all_v, spancl::broadcast;
using spancl::gather_v, spancl::recv, spancl::reduce, spancl::send, spancl::sum;
using spancl::mpi::communicator;
using test::matrix_view;
using ints = std::vector<int>;

enum class window_is : std::uint8_t { untried, open, missing };

/// Every rank must have the exception from the `mistake`, or from the blocking call or `close`
/// after it, with or without shared memory.
void check_is_named(const std::function<void(const communicator&)>& mistake,
                    const std::vector<std::string>& parts, bool hangs_in_mpi = false) {
  using enum window_is;
  const window_is window = GENERATE(untried, open, missing);
  const bool closes = GENERATE(false, true);
  if (window == missing && hangs_in_mpi) return;
  CAPTURE(window, closes);
  auto comm = host_test::borrow_world();
  ints data(4);
  if (window == missing) host_test::state_of(comm).window.do_without();
  if (window != untried) all_reduce(comm, data, sum);
  std::string text = "nothing was thrown";
  try {
    mistake(comm);
    closes ? comm.close() : static_cast<void>(all_reduce_value(comm, 1, sum));
  } catch (const spancl::mismatch_error& failure) {
    text = failure.what();
  }
  for (const std::string& part : parts) CHECK_THAT(text, ContainsSubstring(part));
  CHECK((!comm || comm.failed()));
}

void exchange_with_one_count_off(const communicator& comm, int expected_by_rank_1) {
  ints counts(host_test::to_size(comm.size()), 4);
  const spancl::layout sent(counts);
  if (comm.rank() == 1) counts[0] = expected_by_rank_1;
  const spancl::layout expected(counts);
  const ints in(sent.total());
  ints out(expected.total());
  all_to_all_v(comm, in, out, sent, expected);
}

}  // namespace

TEST_CASE("another op in a reduce is named", "[mismatches]") {
  const auto mistake = [](const communicator& comm) {
    ints data(8, 1);
    if (comm.rank() != 1) reduce(comm, data, sum, 0);
    if (comm.rank() == 1) reduce(comm, data, spancl::maximum, 0);
  };
  check_is_named(mistake, {"reduce of 8 int32 with sum to root 0 at mismatches.cpp:",
                           "global rank 1 called reduce of 8 int32 with maximum"});
}

TEST_CASE("buckets in another order are named by their labels", "[mismatches]") {
  const auto mistake = [](const communicator& comm) {
    ints data(8, 1);
    for (const bool is_first : {true, false})
      all_reduce(comm.labelled(is_first == (comm.rank() == 1) ? "fc2" : "fc1"), data, sum);
  };
  check_is_named(mistake, {"with sum labelled \"fc1\" at mismatches.cpp:",
                           "global rank 1 called all_reduce of 8 int32 with sum labelled \"fc2\""});
}

TEST_CASE("counts of a pair that differ are named", "[mismatches]") {
  SECTION("fewer are sent") {
    check_is_named([](const communicator& comm) { exchange_with_one_count_off(comm, 6); },
                   {"rank 0 sends 2 fewer elements to rank 1"});
  }
  SECTION("more are sent") {
    check_is_named([](const communicator& comm) { exchange_with_one_count_off(comm, 1); },
                   {"rank 0 sends 3 more elements to rank 1"});
  }
}

TEST_CASE("roots that differ are named, though no rank waits for another", "[mismatches]") {
  const auto mistake = [](const communicator& comm) {
    ints data(8, comm.rank());
    broadcast(comm, data, comm.rank());
  };
  check_is_named(mistake, {"from root 0", "global rank 1 called broadcast of 8 int32 from root 1"},
                 true);
}

TEST_CASE("a mistake that the senders have long passed is named", "[mismatches]") {
  const bool gathers = GENERATE(false, true);
  const bool is_grouped = GENERATE(false, true);
  const auto mistake = [&](const communicator& comm) {
    ints counts(host_test::to_size(comm.size()), 2);
    counts[0] = 3;
    const spancl::layout blocks(counts);
    const auto call_with = [&]<class T>(T) {
      std::vector<T> all(blocks.total());
      std::vector<T> own(blocks.count(comm.rank()));
      const auto call = [&] {
        gathers ? gather_v(comm, own, all, blocks, 0)
                : spancl::scatter_v(comm, all, own, blocks, 0);
      };
      is_grouped ? spancl::grouped(comm, call) : call();
    };
    comm.rank() == 1 ? call_with(0.0F) : call_with(0);
    for (int later = 0; later < 20; ++later) call_with(0);
  };
  check_is_named(mistake, {"int32", "global rank 1 called", "float32"}, true);
}

TEST_CASE("an all_reduce that is empty on one rank is named", "[mismatches]") {
  const auto mistake = [](const communicator& comm) {
    ints data(comm.rank() == 1 ? 0 : 8);
    all_reduce(comm, data, sum);
  };
  check_is_named(mistake, {"all_reduce of 8 int32", "global rank 1 called all_reduce of 0 int32"},
                 true);
}

TEST_CASE("views that differ are named", "[mismatches]") {
  ints data(6);
  const auto view_of = [&](const communicator& comm) {
    return comm.rank() == 1 ? matrix_view{data.data(), 3, 2} : matrix_view{data.data(), 2, 3};
  };
  const std::vector<std::string> both{"(2 x 3, row-major)", "(3 x 2, row-major)"};
  SECTION("in shared memory") {
    check_is_named([&](const communicator& comm) { all_reduce(comm, view_of(comm), sum); }, both);
  }
  SECTION("after a call in which one rank gave a flat buffer") {
    const auto mistake = [&](const communicator& comm) {
      comm.rank() == 1 ? broadcast(comm, data, 0) : broadcast(comm, view_of(comm), 0);
      broadcast(comm, view_of(comm), 0);
    };
    check_is_named(mistake, both);
  }
}

TEST_CASE("another type in a transfer is named at close", "[mismatches]") {
  auto comm = host_test::borrow_world();
  ints whole(4);
  std::vector<float> real(4);
  if (comm.rank() == 0) send(comm, whole, 1);
  if (comm.rank() == 1) recv(comm, real, 0);
  CHECK_THROWS_WITH(comm.close(),
                    ContainsSubstring("send of 4 int32") && ContainsSubstring("recv of 4 float32"));
}

TEST_CASE("ranks that may differ are not accused", "[mismatches]") {
  auto comm = host_test::borrow_world();
  const int rank = comm.rank();
  ints counts(host_test::to_size(comm.size()), 6);
  counts[1] = 0;
  const spancl::layout blocks(counts);
  ints data(6, 1);
  ints all(rank == 0 ? blocks.total() : 0);
  const matrix_view view{data.data(), 2, 3};
  for (int step = 0; step < 3; ++step) {
    if (rank == 1) gather_v(comm, spancl::any_span{}, spancl::any_span{}, blocks, 0);
    if (rank != 1) gather_v(comm, data, all, blocks, 0);
    rank == step ? broadcast(comm, data, 0) : broadcast(comm, view, 0);
    // The send is ahead of its receive at the barrier.
    if (rank == 0) send(comm, view, 1);
    spancl::barrier(comm);
    if (rank == 1) recv(comm, data, 0);
    // The ranks need not batch alike.
    ints first(2);
    ints second(2);
    const auto both = [&] {
      all_reduce(comm, first, sum);
      all_reduce(comm, second, sum);
    };
    rank == step ? spancl::grouped(comm, both) : both();
  }
  CHECK(all == ints(all.size(), 1));
  CHECK_NOTHROW(comm.close());
}

}  // namespace mismatches
