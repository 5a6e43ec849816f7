// The calls that take and return host values.

#include "fixture.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <array>
#include <cstdint>
#include <vector>

namespace fixture {
namespace {

/// It has no default constructor.
struct extent {
  explicit extent(int rank) : first(10L * rank), length(rank + 0.5) {}
  bool operator==(const extent&) const = default;

  std::int64_t first;
  double length;
};

}  // namespace

TEST_CASE("all_gather_value returns every rank's value") {
  const communicator& comm = world();
  std::vector<extent> extents;
  std::vector<bool> flags;
  std::vector<std::array<int, 1000>> large;  // more than is staged at first
  for (int rank = 0; rank < comm.size(); ++rank) {
    extents.emplace_back(rank);
    flags.push_back(rank % 2 == 0);
    large.emplace_back().fill(rank + 1);
  }
  CHECK(spancl::all_gather_value(comm, comm.rank() + 3) == sequence<int>(comm.size(), 3));
  CHECK(spancl::all_gather_value(comm, extent(comm.rank())) == extents);
  CHECK(spancl::all_gather_value(comm, comm.rank() % 2 == 0) == flags);
  CHECK(spancl::all_gather_value(comm, own(comm, large)) == large);
}

TEST_CASE("broadcast_value returns the root's value") {
  const communicator& comm = world();
  for (int root = 0; root < comm.size(); ++root) {
    CHECK(spancl::broadcast_value(comm, 100 + comm.rank(), root) == 100 + root);
    CHECK(spancl::broadcast_value(comm, extent(comm.rank()), root) == extent(root));
  }
  CHECK_THAT(comm.history(),
             Catch::Matchers::ContainsSubstring("broadcast_value of 1 int32 from root 0 at"));
  CHECK_REFUSED(comm, broadcast_value(comm, 1, comm.size()), "root is ", comm.size(),
                ", but the ranks are 0 to ", comm.size() - 1);
}

TEST_CASE("all_reduce_value reduces an array element by element") {
  const communicator& comm = world();
  const int n = comm.size();
  const int rank = comm.rank();
  CHECK(spancl::all_reduce_value(comm, std::array{rank, 2, -1}, spancl::sum) ==
        std::array{n * (n - 1) / 2, 2 * n, -n});
  CHECK(spancl::all_reduce_value(comm, std::array{1.5 * rank, -1.0 * rank}, spancl::maximum) ==
        std::array{1.5 * (n - 1), 0.0});
  CHECK(spancl::all_reduce_value(comm, std::array{rank == 0, false}, spancl::logical_or) ==
        std::array{true, false});
}

}  // namespace fixture
