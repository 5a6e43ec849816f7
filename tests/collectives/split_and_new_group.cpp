// split, new_group, meshes, rank translation and the cache.

#include "fixture.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <chrono>
#include <climits>
#include <string>
#include <vector>

namespace fixture {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using ranks = std::vector<int>;

struct job {
  const communicator& comm = world();
  const int rank = comm.rank();
  const int n = comm.size();
  const ranks ascending = sequence<int>(n, 0);
  const ranks descending = sequence<int>(n, n - 1, -1);
  const ranks same_parity = sequence<int>((n + 1 - (rank % 2)) / 2, rank % 2, 2);
};

/// What the `mismatch_error` from `attempt` says, or else that there was none.
template <class Attempt>
std::string mismatch_of(const Attempt& attempt) {
  try {
    static_cast<void>(attempt());
  } catch (const spancl::mismatch_error& mismatch) {
    return mismatch.what();
  }
  return "nothing was refused";
}

ranks reversed(const ranks& members) { return {members.rbegin(), members.rend()}; }

}  // namespace

TEST_CASE_METHOD(job, "split groups by colour, and orders by key, then by rank") {
  const auto tied = spancl::split(comm, rank % 2, 7, "tied").value();
  check_members(tied, same_parity);
  CHECK(tied.name() == "tied");
  CHECK(tied.options().timeout == comm.options().timeout);
  CHECK(tied.options().checked == comm.options().checked);

  const int extreme_key = rank == 0 ? INT_MAX : INT_MIN + n - 1 - rank;
  check_members(spancl::split(comm, INT_MAX, extreme_key).value(), descending);
}

TEST_CASE_METHOD(job, "a rank with no colour gets no communicator") {
  const auto rest = spancl::split(comm, rank == 0 ? spancl::no_color : 3, 0);
  CHECK(rest.has_value() == (rank != 0));
  if (rest) check_members(*rest, sequence<int>(n - 1, 1));
  CHECK_FALSE(spancl::split(comm, spancl::no_color, 0).has_value());
}

TEST_CASE_METHOD(job, "one rank's negative colour is refused on all ranks") {
  CHECK_REFUSED(comm, split(comm, rank == n - 1 ? -2 : 0, 0), "rank ", n - 1,
                " gave the colour -2, but a colour is no_color or not negative");
  check_members(spare_world("next"), ascending);
}

TEST_CASE_METHOD(job, "ranks translate through a child of a child, which outlives its parent") {
  communicator grandchild;
  {
    const auto child = spancl::split(comm, 0, -rank).value();
    grandchild = spancl::split(child, rank % 2, 0, "grandchild").value();
  }
  const ranks members = reversed(same_parity);
  check_members(grandchild, members);
  for (int local = 0; const int global : members) {
    CHECK(grandchild.to_global(local) == global);
    CHECK(grandchild.from_global(global) == local++);
  }
  const int size = grandchild.size();
  CHECK_THAT(refusal_of([&] { (void)grandchild.to_global(size); }),
             EndsWith(text("there is no rank ", size, "; the ranks are 0 to ", size - 1)));
  CHECK_THAT(refusal_of([&] { (void)grandchild.from_global(rank + 1); }),
             ContainsSubstring(text("global rank ", rank + 1, " is no member; they are ")));
}

TEST_CASE_METHOD(job, "new_group involves its members alone, and keeps their order") {
  if (rank != 0) {
    const ranks members = sequence<int>(n - 1, n - 1, -1);
    const auto group = spancl::new_group(comm, members, "embd");
    check_members(group, members);
    CHECK(group.name() == "embd");
    check_members(spancl::new_group(group, {group.rank()}), {rank});
  }
  check_members(comm, ascending);
}

TEST_CASE_METHOD(job, "one name serves the same group twice, and disjoint groups at once") {
  const auto first = spancl::new_group(comm, same_parity, "dp");
  const auto second = spancl::new_group(comm, same_parity, "dp");
  CHECK(first.native_handle() != second.native_handle());
  check_members(second, same_parity);
  check_members(first, same_parity);
}

TEST_CASE_METHOD(job, "new_group refuses a wrong list of ranks") {
  const std::string range = text(" is out of range: the ranks are 0 to ", n - 1);
  CHECK_REFUSED(comm, new_group(comm, {rank, n}), "rank ", n, range);
  CHECK_REFUSED(comm, new_group(comm, {-1, rank}), "rank -1", range);
  CHECK_REFUSED(comm, new_group(comm, {rank, rank}), "rank ", rank, " is listed twice");
  const std::string outsider = "only members call, but this rank is no member of {";
  CHECK_REFUSED(comm, new_group(comm, ranks()), outsider, "}");
  if (n > 1) CHECK_REFUSED(comm, new_group(comm, {(rank + 1) % n}), outsider, (rank + 1) % n, "}");
  check_members(spancl::new_group(comm, descending), descending);
}

TEST_CASE_METHOD(job, "a mesh gives groups whose first axis varies fastest", "[many]") {
  const int tp = n % 2 == 0 ? 2 : 1;
  const int pp = n % 4 == 0 ? 2 : 1;
  const int dp = n / tp / pp;
  const spancl::mesh grid({{"tp", tp}, {"dp", dp}, {"pp", pp}});
  ranks same_tp_and_pp;
  ranks same_dp;
  for (const int other : ascending) {
    if (other % tp == rank % tp && other / tp / dp == rank / tp / dp)
      same_tp_and_pp.push_back(other);
    if (other / tp % dp == rank / tp % dp) same_dp.push_back(other);
  }
  check_members(spancl::split(comm, grid, "tp"), sequence<int>(tp, rank - (rank % tp)));

  const auto data_parallel = spancl::split(comm, grid, "dp", "replicas");
  CHECK(data_parallel.name() == "replicas");
  check_members(data_parallel, same_tp_and_pp);

  const auto model_parallel = spancl::split(comm, grid, "pp-tp");
  CHECK(model_parallel.name() == "pp_tp");
  check_members(model_parallel, same_dp);
}

TEST_CASE_METHOD(job, "a mesh that does not fit, or lacks the axis, is refused") {
  const spancl::mesh larger({{"tp", 2}, {"dp", n}});
  CHECK_REFUSED(comm, split(comm, larger, "tp"), "the mesh has ", 2 * n, " ranks, but there are ",
                n);
  CHECK_THAT(refusal_of([&] { (void)spancl::split(comm, spancl::mesh({{"dp", n}}), "pp"); }),
             ContainsSubstring(" at split_and_new_group.cpp:") &&
                 EndsWith(text("unknown axis \"pp\"; the axes are dp = ", n)));
  check_members(comm, ascending);
}

TEST_CASE_METHOD(job, "ranks that split by different meshes or axes all hear both", "[pair]") {
  if (n < 2) SKIP("needs 2 ranks");
  const spancl::mesh usual({{"tp", 1}, {"dp", n}});
  const auto split_by = [&](const spancl::mesh& of_rank_0, const char* axes_of_rank_0) {
    return mismatch_of([&] {
      return rank == 0 ? spancl::split(comm, of_rank_0, axes_of_rank_0)
                       : spancl::split(comm, usual, "dp");
    });
  };
  const std::string of_others = text(" for rank 0; the mesh {tp = 1, dp = ", n, "} for rank");
  CHECK_THAT(split_by(spancl::mesh({{"tp", n}, {"dp", 1}}), "dp"),
             ContainsSubstring(" at split_and_new_group.cpp:") &&
                 ContainsSubstring(text("the mesh {tp = ", n, ", dp = 1}", of_others)));
  CHECK_THAT(split_by(spancl::mesh({{"dp", n + 1}}), "dp"),
             ContainsSubstring(text("the mesh {dp = ", n + 1, "}", of_others)));
  for (const char* axis : {"tp", "unknown"}) {
    CHECK_THAT(split_by(usual, axis),
               ContainsSubstring(text("the axes {", axis, "} for rank 0; the axes {dp} for rank")));
  }
  CHECK_THAT(mismatch_of([&] {
               return rank == 0 ? *spancl::split(comm, 0, 0) : spancl::split(comm, usual, "dp");
             }),
             ContainsSubstring("a colour for rank 0; the mesh {"));

  check_members(spancl::split(comm, usual, rank == 0 ? "tp-dp" : "dp-tp"), ascending);
  check_members(spancl::split(comm, 0, 0, rank == 0 ? "sender" : "receiver").value(), ascending);
}

TEST_CASE_METHOD(job, "ranks share checked mode, but no other option", "[pair][unchecked]") {
  if (n < 2) SKIP("needs 2 ranks");
  CHECK_THAT(mismatch_of([&] { return another_world({.checked = rank == 0}); }),
             ContainsSubstring("checked mode on for rank 0; checked mode off for rank"));
  check_members(another_world({.timeout = std::chrono::seconds(60 + rank)}), ascending);
}

TEST_CASE_METHOD(job, "the cache makes a group once, by name or by ordered ranks") {
  spancl::communicator_cache cache(comm);
  CHECK(cache.find("dp") == nullptr);
  const communicator& named = cache.get("dp", same_parity);
  const communicator& forwards = cache.get(ascending);
  const communicator& backwards = cache.get(descending);
  CHECK(cache.size() == (n == 1 ? 2 : 3));

  // No other rank takes part in a hit.
  if (rank == 0) {
    CHECK(&cache.get("dp", same_parity) == &named);
    CHECK(&cache.get(descending) == &backwards);
  }
  CHECK(cache.find("dp") == &named);
  CHECK(named.name() == "dp");
  check_members(named, same_parity);
  check_members(forwards, ascending);
  check_members(backwards, descending);

  cache.close();
  CHECK(cache.size() == 0);
}

TEST_CASE_METHOD(job, "the cache refuses a known name with other ranks, and keeps no failure") {
  spancl::communicator_cache cache(comm);
  const communicator& alone = cache.get("self", {rank});
  CHECK_THAT(refusal_of([&] { cache.get("self", {rank, n}); }),
             ContainsSubstring(" at split_and_new_group.cpp:") &&
                 EndsWith(text("\"self\" has the ranks {", rank, "}, not {", rank, ", ", n, "}")));
  CHECK_THAT(refusal_of([&] { cache.get("", {rank}); }), ContainsSubstring("the name is empty"));
  CHECK_THAT(refusal_of([&] { cache.get("all", {rank, rank}); }), EndsWith("is listed twice"));
  CHECK_THAT(refusal_of([&] { cache.pair_with(rank); }), EndsWith("this rank itself"));
  CHECK_THAT(refusal_of([&] { cache.pair_with(n); }), ContainsSubstring("is out of range"));
  CHECK(cache.size() == 1);
  check_members(alone, {rank});
  check_members(cache.get("all", ascending), ascending);
}

TEST_CASE_METHOD(job, "the cache pairs neighbours, and outlives its parent", "[pair][many]") {
  if (n < 2) SKIP("needs 2 ranks");
  communicator parent = spare_world("pipeline");
  spancl::communicator_cache cache(parent);
  parent = communicator();

  // Each stage adds one and passes the value on.
  auto value = upload<int>({0});
  if (rank > 0) spancl::recv(cache.pair_with(rank - 1), value, 0);
  value = upload<int>({download(value)[0] + 1});
  if (rank < n - 1) {
    const communicator& next = cache.pair_with(rank + 1);
    spancl::send(next, value, 1);
    CHECK(&cache.pair_with(rank + 1) == &next);
    CHECK(next.global_ranks() == ranks{rank, rank + 1});
  }
  CHECK(download(value)[0] == rank + 1);
}

}  // namespace fixture
