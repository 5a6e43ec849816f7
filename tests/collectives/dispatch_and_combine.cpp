// `exchange_routing`, `dispatch` and `combine`, against a plain reference.

#include "fixture.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace fixture {
namespace {

/// Every rank's rows. A row's value names its sender, its expert and its place.
struct routed_job {
  routed_job(int rank_count, int experts_per_rank, unsigned most, std::mt19937& random)
      : ranks(rank_count), each(experts_per_rank), experts(ranks * each) {
    const auto idle = static_cast<int>(random() % static_cast<unsigned>(2 * ranks));
    for (int entry = 0; entry < ranks * experts; ++entry) {
      const bool is_empty = random() % 3 == 0 || entry / experts == idle;
      counts.push_back(is_empty ? 0 : static_cast<int>(random() % (most + 1)));
    }
  }

  [[nodiscard]] std::vector<int> rows(int sender, int expert) const {
    const int entry = (sender * experts) + expert;
    return sequence<int>(counts.at(static_cast<std::size_t>(entry)), 10000 * entry);
  }

  [[nodiscard]] std::vector<int> counts_of(int sender) const {
    const auto first = counts.begin() + (std::ptrdiff_t{sender} * experts);
    return {first, first + experts};
  }

  [[nodiscard]] std::vector<int> tokens(int sender) const {
    std::vector<int> all;
    for (int expert = 0; expert < experts; ++expert) {
      for (const int row : rows(sender, expert)) all.push_back(row);
    }
    return all;
  }

  [[nodiscard]] std::vector<int> arrivals(int rank) const {
    std::vector<int> all;
    for (int expert = rank * each; expert < (rank + 1) * each; ++expert) {
      for (int sender = 0; sender < ranks; ++sender) {
        for (const int row : rows(sender, expert)) all.push_back(row);
      }
    }
    return all;
  }

  void check_plan(const spancl::routing& plan, int rank) const {
    std::vector<std::size_t> by_expert;
    std::vector<std::size_t> by_sender;
    for (int expert = rank * each; expert < (rank + 1) * each; ++expert) {
      by_expert.push_back(0);
      for (int sender = 0; sender < ranks; ++sender) {
        by_expert.back() += by_sender.emplace_back(rows(sender, expert).size());
      }
    }
    CHECK(plan.sent() == spancl::layout(counts_of(rank)));
    CHECK(plan.received() == spancl::layout(by_expert));
    CHECK(plan.received_by_sender() == spancl::layout(by_sender));
    CHECK(plan.experts_per_rank() == each);
  }

  int ranks;
  int each;
  int experts;
  std::vector<int> counts;  // by sender, and then by expert
};

/// Rows of three bytes, as a stand-in for FP8.
std::vector<std::uint8_t> widened(const std::vector<int>& rows) {
  std::vector<std::uint8_t> bytes;
  for (const int row : rows) {
    for (const int shift : {0, 8, 16}) bytes.push_back(static_cast<std::uint8_t>(row >> shift));
  }
  return bytes;
}

void check_round_trip(const communicator& comm, const routed_job& job,
                      const spancl::routing& plan) {
  job.check_plan(plan, comm.rank());
  const std::vector<int> mine = job.tokens(comm.rank());
  const std::vector<int> expected = job.arrivals(comm.rank());
  const auto tokens = upload(mine);
  auto arrived = upload(std::vector<int>(expected.size(), -1));
  auto returned = upload(std::vector<int>(mine.size(), -1));
  spancl::dispatch(comm, tokens, arrived, plan);
  spancl::combine(comm, arrived, returned, plan);
  CHECK(download(arrived) == expected);
  CHECK(download(returned) == mine);
}

}  // namespace

TEST_CASE("dispatch and combine agree with the reference for random counts", "[many]") {
  const communicator& comm = world();
  std::mt19937 random(Catch::getSeed());
  for (const int each : {1, 2, 3, 4, 9}) {
    for (const unsigned most : {0U, 1U, 5U, each == 2 ? 9000U : 40U}) {
      CAPTURE(each, most);
      const routed_job job(comm.size(), each, most, random);
      const spancl::routing exchanged = spancl::exchange_routing(comm, job.counts_of(comm.rank()));
      check_round_trip(comm, job, exchanged);
      // Plans of the same counts fit each other, however each was made.
      const spancl::routing known(job.counts, comm.size(), comm.rank());
      check_round_trip(comm, job, comm.rank() % 2 == 0 ? known : exchanged);
    }
  }
}

TEST_CASE("a routing is one exchange up to 1,024 experts, and each call is one in the history") {
  const communicator comm = spare_world("experts");
  std::mt19937 random(Catch::getSeed());
  const auto lines_with = [&](const std::string& part) {
    const std::string history = comm.history();
    int lines = 0;
    for (auto at = history.find(part); at != std::string::npos; at = history.find(part, at + 1)) {
      ++lines;
    }
    return lines;
  };
  const routed_job most(comm.size(), 1024 / comm.size(), 0, random);
  check_round_trip(comm, most, spancl::exchange_routing(comm, most.counts_of(comm.rank())));
  const routed_job few(comm.size(), 3, 4, random);
  check_round_trip(comm, few, spancl::routing(few.counts, comm.size(), comm.rank()));
  CHECK(lines_with("\n") == 5);
  CHECK(lines_with(", exchange_routing at dispatch_and_combine.cpp:") == 1);
  CHECK(lines_with(", dispatch of ") == 2);
  CHECK(lines_with(", combine of ") == 2);

  const routed_job more(comm.size(), (1024 / comm.size()) + 1, 2, random);
  more.check_plan(spancl::exchange_routing(comm, more.counts_of(comm.rank())), comm.rank());
  CHECK(lines_with(", exchange_routing at ") == 3);
}

TEST_CASE("rows of a run-time type and their scales share a plan and a group") {
  const communicator& comm = world();
  std::mt19937 random(Catch::getSeed());
  const routed_job job(comm.size(), 3, 6, random);
  const std::vector<int> mine = job.tokens(comm.rank());
  const std::vector<int> expected = job.arrivals(comm.rank());
  const auto rows = upload(widened(mine));
  const auto scales = upload(mine);
  auto arrived_rows = upload(std::vector<std::uint8_t>(3 * expected.size()));
  auto arrived_scales = upload(std::vector<int>(expected.size()));
  auto returned_rows = upload(std::vector<std::uint8_t>(3 * mine.size()));
  const auto as_fp8 = [](auto& bytes) {
    return spancl::any_span(bytes.data(), bytes.size(), spancl::dtype::float8_e4m3);
  };
  spancl::grouped(comm, [&] {
    const spancl::routing gone_before_launch(job.counts, comm.size(), comm.rank());
    spancl::dispatch(comm, as_fp8(rows), as_fp8(arrived_rows), gone_before_launch.scaled(3));
    spancl::dispatch(comm, scales, arrived_scales, gone_before_launch);
  });
  const spancl::routing plan(job.counts, comm.size(), comm.rank());
  spancl::combine(comm, as_fp8(arrived_rows), as_fp8(returned_rows), plan.scaled(3));
  CHECK(download(arrived_rows) == widened(expected));
  CHECK(download(arrived_scales) == expected);
  CHECK(download(returned_rows) == widened(mine));
}

TEST_CASE("one rank's wrong counts are an error on all ranks") {
  const communicator& comm = world();
  const int n = comm.size();
  const int last = n - 1;
  using counts = std::vector<std::int64_t>;
  const counts right = repeated<std::int64_t>(2 * n, 1);
  const auto on_last = [&](const counts& wrong) { return comm.rank() == last ? wrong : right; };
  const auto ending_in = [&](std::int64_t count) {
    counts changed = right;
    changed.back() = count;
    return on_last(changed);
  };
  constexpr std::int64_t largest = std::numeric_limits<std::int64_t>::max();

  CHECK_REFUSED(comm, exchange_routing(comm, on_last({})), "rank ", last,
                " has no counts, but needs one per expert");
  const std::string negative = text(" has the negative count -7 for expert ", (2 * n) - 1);
  CHECK_REFUSED(comm, exchange_routing(comm, ending_in(-7)), "rank ", last, negative);
  const std::string overflow = text("the total overflows at the counts of rank ", last);
  CHECK_REFUSED(comm, exchange_routing(comm, ending_in(largest)), overflow);
  if (n > 1) {
    // That rank's own total fits, but not the sum over all ranks.
    CHECK_REFUSED(comm, exchange_routing(comm, ending_in(largest - (2 * n))), overflow);
    const std::string odd = text((2 * n) + 1, " experts, which do not divide evenly among ", n);
    const counts one_more = on_last(repeated<std::int64_t>((2 * n) + 1, 1));
    CHECK_REFUSED(comm, exchange_routing(comm, one_more), "rank ", last, " has counts for ", odd,
                  " ranks");
    const counts far_more = on_last(repeated<std::int64_t>(2000 * n, 1));
    CHECK_REFUSED(comm, exchange_routing(comm, far_more), "rank ", last, " has counts for ",
                  2000 * n, " experts, but rank 0 for ", 2 * n);
  }
  const spancl::routing large = spancl::exchange_routing(comm, ending_in(largest / 2));
  CHECK_THAT(refusal_of([&] { static_cast<void>(large.scaled(4)); }),
             Catch::Matchers::EndsWith("elements by 4: the total overflows"));
  check_members(comm, sequence<int>(n, 0));
}

TEST_CASE("a buffer or a rank that does not fit the routing is refused") {
  const communicator& comm = world();
  const int n = comm.size();
  const std::vector<int> before = sequence<int>(100, 0);
  auto memory = upload(before);
  const auto a = [&](int count) { return slice(memory, 0, count); };
  const auto b = [&](int count) { return slice(memory, 50, count); };
  const spancl::routing plan(repeated<int>(2 * n * n, 1), n, comm.rank());
  const std::string sent = text(" has 49 elements, but the routing's sent total is ", 2 * n);
  const std::string got = text(" has 49 elements, but the routing's received total is ", 2 * n);
  CHECK_REFUSED(comm, dispatch(comm, a(49), b(2 * n), plan), "input", sent);
  CHECK_REFUSED(comm, dispatch(comm, a(2 * n), b(49), plan), "output", got);
  CHECK_REFUSED(comm, combine(comm, a(49), b(2 * n), plan), "input", got);
  CHECK_REFUSED(comm, combine(comm, a(2 * n), b(49), plan), "output", sent);
  CHECK_REFUSED(comm, dispatch(comm, a(2 * n), a(2 * n), plan),
                "input and output overlap, and this call cannot run in place");
  CHECK_REFUSED(comm, combine(comm, a(0), b(0), spancl::routing()),
                "the routing is that of rank 0 of 0");
  if (n > 1) {
    const int next = (comm.rank() + 1) % n;
    const spancl::routing of_next(repeated<int>(2 * n * n, 1), n, next);
    CHECK_REFUSED(comm, dispatch(comm, a(2 * n), b(2 * n), of_next), "the routing is that of rank ",
                  next, " of ", n);
  }
  spancl::grouped(comm, [&] {
    CHECK_REFUSED(comm, exchange_routing(comm, {1, 2}),
                  "cannot be called inside grouped(), whose work is launched only when it ends");
  });
  CHECK(download(memory) == before);
  check_members(comm, sequence<int>(n, 0));
}

}  // namespace fixture
