// What `options::observer` hears.

#include "fixture.hpp"

#include <catch2/catch_test_macros.hpp>

#include <memory>
#include <string>
#include <vector>

namespace fixture {
namespace {

struct call_log final : spancl::call_observer {
  void begin(const spancl::call_info& call) noexcept override {
    calls.push_back(text(std::string(call.group), " ", static_cast<long long>(call.number), " ",
                         std::string(call.kind), " ", static_cast<long long>(call.bytes)));
    last = call;
    ++open;
  }

  void end(const spancl::call_info& /*call*/) noexcept override { --open; }

  std::vector<std::string> calls;
  spancl::call_info last;
  int open = 0;
};

}  // namespace

TEST_CASE("an observer hears of each call that is made, also on a child") {
  static_cast<void>(world());  // which starts MPI
  const auto log = std::make_shared<call_log>();
  const auto comm = another_world({.name = "seen", .observer = log});
  const int rank = comm.rank();
  const int n = comm.size();
  auto mine = upload(repeated<double>(2, 1));
  auto all = upload(repeated<double>(2 * n, 0));

  for (int turn = 0; turn < 2; ++turn) spancl::all_reduce(comm, mine, spancl::sum);
  CHECK(log->last.where.line() == __LINE__ - 1);
  CHECK_THROWS_AS(spancl::all_reduce(comm, mine, slice(all, 0, 1), spancl::sum),
                  spancl::argument_error);
  const spancl::layout counts(sequence<int>(n, 0));
  auto own_part = upload(repeated<int>(rank, 0));
  auto parts = upload(repeated<int>(n * (n - 1) / 2, 0));
  spancl::all_gather_v(comm, own_part, parts, counts);
  spancl::grouped(comm, [&] {
    spancl::send(comm, mine, (rank + 1) % n);
    spancl::recv(comm, slice(all, 0, 2), (rank + n - 1) % n);
  });
  spancl::barrier(comm);
  const auto reversed = spancl::split(comm, 0, -rank, "child").value();
  CHECK(log->calls.back().starts_with("seen 5 split "));
  log->calls.pop_back();  // The size of what it exchanges is the library's own affair.
  spancl::all_gather(reversed, mine, all);
  reversed.synchronize();

  CHECK(log->calls == std::vector<std::string>{"seen 1 all_reduce 16", "seen 2 all_reduce 16",
                                               text("seen 3 all_gather_v ", 2 * n * (n - 1)),
                                               "seen 3 send 16", "seen 3 recv 16",
                                               "seen 4 barrier 0",
                                               text("child 1 all_gather ", 16 * n)});
  CHECK(log->last.rank == n - 1 - rank);
  CHECK(log->last.global_rank == rank);
  CHECK(log->open == 0);
}

}  // namespace fixture
