// The calls of a group run at once, so one that needs another's output is refused.

#include "fixture.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace fixture {
namespace {

struct one_group {
  const int n = world().size();
  const ints before = sequence<int>(600, 1);
  buffer<int> memory = upload(before);

  std::span<int> at(int first, int count = 2) { return slice(memory, first, count); }

  /// A refused group fails its communicator, so `body` gets one of its own.
  template <class Body>
  void check_refused(const Body& body, const std::string& call, const std::string& cause) {
    const communicator comm = spare_world("batch");
    const std::string message = refusal_of([&] { spancl::grouped(comm, [&] { body(comm); }); });
    using Catch::Matchers::ContainsSubstring;
    CHECK_THAT(message, Catch::Matchers::StartsWith(call + " on ") &&
                            ContainsSubstring(cause + " at dependences.cpp:"));
    CHECK(download(memory) == before);
  }
};

}  // namespace

TEST_CASE_METHOD(one_group, "a call that touches what another in its group writes is refused",
                 "[pair][unchecked]") {
  using spancl::sum;
  check_refused(
      [&](const communicator& comm) {
        spancl::reduce_scatter(comm, at(0, 2 * n), at(100), sum);
        spancl::all_gather(comm, at(100), at(200, 2 * n));
      },
      "all_gather", "its input overlaps the output of the reduce_scatter");
  check_refused(
      [&](const communicator& comm) {
        spancl::send(comm, at(0), (comm.rank() + 1) % n);
        spancl::recv(comm, at(1), (comm.rank() + n - 1) % n);
      },
      "recv", "its output overlaps the input of the send");
  check_refused(
      [&](const communicator& comm) {
        spancl::all_reduce(comm, at(0), sum);
        spancl::all_reduce(comm, at(0), sum);
      },
      "all_reduce", "its output overlaps the output of the all_reduce");
  check_refused(
      [&](const communicator& comm) {
        spancl::all_gather_along(comm, at(0), at(100, 2 * n), at(300, 2 * n), {{2, 1}, 1});
        spancl::all_gather_along(comm, at(0), at(200, 2 * n), at(300, 2 * n), {{2, 1}, 1});
      },
      "all_gather_along", "its scratch overlaps the scratch of the all_gather_along");
  check_refused(
      [&](const communicator& comm) {
        std::vector<std::span<int>> outs;
        for (const int first : sequence<int>(n, 100, 10)) outs.push_back(at(first));
        spancl::all_gather_v(comm, at(0), outs);
        spancl::all_reduce(comm, outs.back(), at(200), sum);
      },
      "all_reduce", "its input overlaps the output of the all_gather_v");

  const communicator other = spare_world("other");
  check_refused(
      [&](const communicator& comm) {
        spancl::all_reduce(other, at(0), at(10), sum);
        spancl::all_reduce(comm, at(10), at(20), sum);
      },
      "all_reduce", " of the all_reduce");
}

TEST_CASE_METHOD(one_group, "one overlap is found among many calls in no order",
                 "[pair][unchecked]") {
  ints firsts = sequence<int>(300, 0, 2);
  std::shuffle(firsts.begin(), firsts.end(), std::mt19937(1));  // NOLINT(cert-msc*): seeded
  const auto sum_all = [&](const communicator& comm) {
    for (const int first : firsts) spancl::all_reduce(comm, at(first), spancl::sum);
  };
  check_refused(
      [&](const communicator& comm) {
        sum_all(comm);
        spancl::all_reduce(comm, at(333, 1), spancl::maximum);
      },
      "all_reduce", "its output overlaps the output of the all_reduce");
  spancl::grouped(world(), [&] { sum_all(world()); });
  CHECK(download(memory) == sequence<int>(600, n, n));
}

TEST_CASE("the calls of a group may share what they only read", "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  auto data = upload(own<ints>(pair, {{1, 0, 0, 0}, {0, 2, 0, 0}}));
  const auto mine = slice(data, pair.rank(), 1);
  spancl::grouped(pair, [&] {
    spancl::all_gather(pair, mine, slice(data, 0, 2));  // in place, which leaves `mine` alone
    spancl::all_reduce(pair, mine, slice(data, 2, 1), spancl::sum);
    spancl::broadcast(pair, pair.rank() == 0 ? mine : slice(data, 3, 1), 0);
    spancl::send(pair, mine, pair.rank());
    spancl::recv(pair, mine, pair.rank());
  });
  CHECK(download(data) == ints{1, 2, 3, pair.rank()});
}

}  // namespace fixture
