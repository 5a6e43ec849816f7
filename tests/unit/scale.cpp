#include "support/replayed_job.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <chrono>
#include <functional>

namespace {

using Catch::Matchers::ContainsSubstring;
using spancl::collective;
namespace detail = spancl::detail;

constexpr int many = 40;  // more than a summary lists

/// What checked mode says when rank `from` sends `sent(from, to)` to each, which expects
/// `from + to` elements.
std::string compare(collective kind, const std::function<int(int, int)>& sent) {
  std::vector<std::vector<detail::checked_call>> by_rank;
  for (int rank = 0; rank < many; ++rank) {
    replay::counts in;
    replay::counts out;
    for (int peer = 0; peer < many; ++peer) {
      in.by_rank.push_back(static_cast<std::size_t>(sent(rank, peer)));
      out.by_rank.push_back(static_cast<std::size_t>(rank + peer));
    }
    detail::past_call made{1, {.kind = detail::operation_of(kind)}};
    if (detail::is_pairwise(made.what.kind))
      made.what.balance = detail::balance_of(rank, in.sums(), out.sums());
    by_rank.push_back(
        {detail::checked_call::of(made, many, detail::operand(in), detail::operand(out))});
  }
  return detail::judge_launch(by_rank, replay::bare_rank(0, many).group()).text;
}

}  // namespace

TEST_CASE("a large job takes few round trips and linear space, and leaves nothing behind") {
  const auto [ranks, lost] = GENERATE(std::pair(16384, 0), std::pair(256, 3));
  replay::job job(ranks);
  const auto check = [&, size = static_cast<std::size_t>(ranks)](const replay::cost& cost) {
    CHECK(cost.round_trips <= 100);
    CHECK(cost.peak_bytes <= 1024 * size);
  };
  check(job.start_up());
  check(job.checked_call(collective::all_gather_v));
  check(job.checked_call(collective::all_to_all_v));
  check(job.inquire(lost));
  check(job.close(lost));
  CHECK(job.keys_left() == 0);
}

TEST_CASE("comparing a large job's calls loads the store less than a start every ten minutes") {
  constexpr int ranks = 16384;
  replay::job job(ranks);
  const replay::cost start = job.start_up();
  job.make_calls(100001);
  const replay::cost comparison = job.inquire(0);
  const auto interval = [](int size) { return detail::process_monitor({}, size).interval(); };
  CAPTURE(start.written_bytes, comparison.written_bytes, interval(ranks).count());
  CHECK(comparison.written_bytes * std::chrono::minutes(10) <=
        start.written_bytes * interval(ranks));
  // It may take one comparison to see a rank stop, and another to fetch its history.
  CHECK(2 * interval(64) < std::chrono::seconds(20));
}

TEST_CASE("checksums find the counts that differ among many ranks") {
  const auto off_by = [](int surplus, int sender, int receiver) {
    return [=](int from, int to) {
      return from + to + (from == sender && to == receiver ? surplus : 0);
    };
  };
  CHECK(compare(collective::all_to_all_v, off_by(0, 0, 0)).empty());
  CHECK_THAT(compare(collective::all_to_all_v, off_by(2, 37, 5)),
             ContainsSubstring("rank 37 sends 2 more elements to rank 5"));
  CHECK_THAT(compare(collective::all_to_all_v, off_by(-3, 0, 39)),
             ContainsSubstring("rank 0 sends 3 fewer elements to rank 39"));
  // Every rank's total is right, and so are the sums by sender and by receiver.
  const auto crossed = [](int from, int to) {
    const bool is_corner = (from == 1 || from == 2) && (to == 1 || to == 2);
    return from + to + (is_corner ? (from == to ? 1 : -1) : 0);
  };
  CHECK_THAT(compare(collective::all_to_all_v, crossed), ContainsSubstring("several ranks send"));

  const auto last_differs = [](int from, int to) { return from == 7 && to == many - 1 ? 2 : 1; };
  CHECK_THAT(compare(collective::all_gather_v, last_differs), ContainsSubstring("rank 7"));
  CHECK(compare(collective::all_gather_v, [](int, int to) { return to; }).empty());
}
