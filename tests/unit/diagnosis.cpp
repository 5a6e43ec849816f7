// Whether the reports of a whole job show a hang, and who is blamed first.

#include "reports.hpp"

#include <spancl/core/detail/codec.hpp>
#include <spancl/detail/watchdog/diagnosis.hpp>

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace reports {
namespace {

enum class verdict : std::uint8_t {
  nothing,
  uneven,     // the ranks differ, but it is too soon to say
  error,      // the account of a backend's error
  suspected,  // a hang, unless a process is only paused
  hang,
  old_hang,  // one that has been printed
};

verdict verdict_of(const detail::finding& found) {
  if (found.text.empty()) return found.uneven.empty() ? verdict::nothing : verdict::uneven;
  if (!found.is_hang) return verdict::error;
  if (!found.is_certain) return verdict::suspected;
  return found.is_new ? verdict::hang : verdict::old_hang;
}

/// A process is silent if none of `answers` is its own.
detail::job_status job_of(const std::vector<report>& answers, int ranks_per_process = 1) {
  detail::job_status job(0, ranks_per_process);
  for (const report& told : answers) {
    const std::vector<int> members = detail::from_runs(told.members);
    const auto process_of = [&](int rank) {
      return static_cast<std::size_t>(rank / ranks_per_process);
    };
    job.processes.resize(std::max(job.processes.size(), process_of(members.back()) + 1));
    auto& status = job.processes[process_of(members[static_cast<std::size_t>(told.rank)])];
    if (!status) status.emplace();
    status->push_back(told);
  }
  return job;
}

struct diagnosis_row {
  std::string title;
  std::vector<report> answers;
  verdict expected;
  std::vector<std::string> says = {};
  std::string never_says = "never";
};

void check_rows(const std::vector<diagnosis_row>& rows, const std::string& obstacle = "",
                bool is_obstacle_new = false) {
  for (const diagnosis_row& row : rows) {
    DYNAMIC_SECTION(row.title) {
      detail::job_status job = job_of(row.answers);
      job.obstacle = obstacle;
      job.is_obstacle_new = is_obstacle_new;
      const detail::finding found = detail::diagnosis(job).result();
      CHECK(verdict_of(found) == row.expected);
      check_says(found.text, row.says);
      CHECK(found.text.find(row.never_says) == std::string::npos);
    }
  }
}

group world_of(int ranks) {
  return {"world", detail::membership::whole_job(0, ranks).global_ranks};
}

const group pair = world_of(2);
const group other{"other", {0, 1}};
const report ahead = waiting(pair.rank(0, {sum(8), sum(4)}));
const report behind = pair.rank(1, {sum(8)});
const report level = pair.rank(1, {sum(8), sum(4)});

}  // namespace

TEST_CASE("diagnosis: verdicts") {
  const std::vector<std::string> is_late{"global rank 1 did not reach call 2",
                                         "global rank 0 may be waiting on \"world\""};
  const std::string silent = "exited, killed or stopped";
  const std::string gave_up = "global rank 0 gave up waiting on \"world\"";
  check_rows({
      {"ranks that agree", {ahead, waiting(level)}, verdict::nothing},
      {"a late rank", {ahead, behind}, verdict::hang, is_late},
      {"a late rank, before the timeout", {still_for(999, ahead), behind}, verdict::uneven},
      {"a late rank that nobody waits for",
       {pair.rank(0, {sum(8), sum(4)}), behind},
       verdict::uneven},
      {"a late rank that still makes calls", {ahead, still_for(749, behind)}, verdict::uneven},
      {"a late rank that has stalled", {ahead, still_for(750, behind)}, verdict::hang, is_late},
      {"a late rank that has just closed",
       {ahead, closed(still_for(0, behind))},
       verdict::hang,
       {"closed the communicator"}},
      {"a slow rank, when a wait gives up",
       {giving_up(reason::timeout, ahead), still_for(0, behind)},
       verdict::hang,
       {is_late.front(), gave_up}},
      {"a hang that was printed", {reported(ahead), reported(behind)}, verdict::old_hang, is_late},
      {"a hang that was printed, after the late rank has moved",
       {reported(ahead), behind},
       verdict::hang,
       is_late},
      {"calls that differ",
       {ahead, still_for(0, pair.rank(1, {sum(9)}))},
       verdict::hang,
       {"the ranks disagree about call 1"}},
      {"an open grouped",
       {ahead, in_open_batch(level)},
       verdict::hang,
       {"global rank 1 has not ended the grouped()"}},
      {"a missing transfer",
       {waiting(pair.rank(0, {send(4, 1)})), pair.rank(1, {})},
       verdict::hang,
       {"global rank 1 did not make the recv"}},
      {"silence", {ahead}, verdict::suspected, {silent}},
      {"silence for a second timeout", {reported(ahead)}, verdict::old_hang, {silent}},
      {"silence, and a rank that is stuck",
       {stuck(ahead)},
       verdict::hang,
       {silent, "global rank 0 cannot finish call 2"}},
      {"silence, and a wait that gives up",
       {giving_up(reason::timeout, ahead)},
       verdict::hang,
       {silent, gave_up}},
      {"silence, and a backend's error",
       {giving_up(reason::error, still_for(0, ahead))},
       verdict::error,
       {silent, gave_up}},
      {"a rank that failed after the last call, which may have finished",
       {ahead, failed(reason::none, level)},
       verdict::suspected,
       {"global rank 1 had failed"}},
      {"a rank that failed before the last call",
       {ahead, failed(reason::none, behind)},
       verdict::hang,
       {is_late.front(), "had failed"}},
      {"stuck, though all agree",
       {stuck(ahead), stuck(level)},
       verdict::hang,
       {"global ranks 0, 1 cannot finish call 2", "all ranks have made calls 1 to 2"}},
      {"stuck, and a rank that agrees has closed",
       {stuck(ahead), closed(level)},
       verdict::hang,
       {"global rank 0 cannot finish", "global rank 1 closed the communicator"}},
      {"stuck, and a rank that agrees has given up",
       {stuck(ahead), failed(reason::timeout, level)},
       verdict::hang,
       {"global rank 0 cannot finish", "global rank 1 had failed (it broke)"}},
      {"stuck alone",
       {stuck(world_of(1).rank(0, {sum(8)}))},
       verdict::hang,
       {"global rank 0 cannot finish call 1"},
       "all ranks"},
  });
}

TEST_CASE("diagnosis: the cause comes first") {
  const group five = world_of(5);
  const group four = world_of(4);
  const group dp{"dp", {1, 3}};
  const std::string orders = "if the ranks make them in different orders";
  check_rows({
      {"gone, then with an error, then only late, then a victim",
       {waiting(five.rank(0, {sum(8)})), failed(reason::timeout, five.rank(1, {})),
        five.rank(2, {}), failed(reason::error, five.rank(3, {}))},
       verdict::hang,
       {"global rank 4 did not answer", "global rank 3 did not reach",
        "global rank 2 did not reach", "global rank 1 did not reach",
        "global rank 0 may be waiting"}},
      {"a rank that closed or was aborted has gone",
       {waiting(five.rank(0, {sum(8)})), five.rank(1, {}), failed(reason::error, five.rank(2, {})),
        closed(five.rank(3, {})), failed(reason::none, five.rank(4, {}))},
       verdict::hang,
       {"global rank 3 did not", "global rank 4 did not", "global rank 2 did not",
        "global rank 1 did not"}},
      {"a disagreement, before a late rank",
       {four.rank(0, {}), waiting(four.rank(1, {sum(8)})), waiting(four.rank(2, {sum(8)})),
        waiting(four.rank(3, {sum(9)}))},
       verdict::hang,
       {"the ranks disagree about call 1", "global rank 0 did not reach call 1"}},
      {"a rank that holds up another through a group, as in the manual",
       {waiting(four.rank(0, {sum(8)})), four.rank(1, {}), waiting(four.rank(2, {sum(8)})),
        four.rank(3, {}), waiting(dp.rank(0, {sum(4)})), dp.rank(1, {})},
       verdict::hang,
       {"global rank 3 (rank 1 there) did not reach call 1", "on \"dp\"",
        "global rank 1 did not reach call 1", "; it is itself waiting on \"dp\""}},
      {"ranks that wait for each other",
       {waiting(pair.rank(0, {sum(8)})), pair.rank(1, {}), other.rank(0, {}),
        waiting(other.rank(1, {sum(8)}))},
       verdict::hang,
       {"every rank that is late is itself waiting", "itself waiting on", "itself waiting on"}},
      {"a wait that began at half the timeout is part of the hang",
       {ahead, behind, other.rank(0, {}), still_for(500, waiting(other.rank(1, {sum(8)})))},
       verdict::hang,
       {"every rank that is late is itself waiting"}},
      {"a later one is not",
       {ahead, behind, other.rank(0, {}), still_for(499, waiting(other.rank(1, {sum(8)})))},
       verdict::hang,
       {"global rank 1 did not reach call 2"},
       "other"},
      {"an unfinished call on another communicator",
       {stuck(ahead), stuck(level), waiting(other.rank(0, {sum(2)})), other.rank(1, {sum(2)})},
       verdict::hang,
       {"cannot finish call 2", "global rank 0 also made call 1", "on \"other\"", orders}},
      {"two communicators that are stuck",
       {stuck(ahead), stuck(level), stuck(other.rank(0, {sum(2)})), stuck(other.rank(1, {sum(2)}))},
       verdict::hang,
       {"cannot finish", "cannot finish", orders}},
      {"finished calls on another communicator",
       {stuck(ahead), stuck(level), other.rank(0, {sum(2)}), other.rank(1, {sum(2)})},
       verdict::hang,
       {"cannot finish call 2"},
       orders},
  });
}

TEST_CASE("diagnosis: the store has just gone") {
  const std::string gone = "the store is gone";
  check_rows({{"a rank that may be waiting",
               {ahead},
               verdict::suspected,
               {gone, "global rank 0 may be waiting"},
               "global rank 1"},
              {"a rank that is stuck", {stuck(ahead)}, verdict::hang, {gone, "cannot finish"}},
              {"a rank whose calls have finished", {behind}, verdict::nothing}},
             gone, true);
}

TEST_CASE("diagnosis: the others cannot be asked, as was known") {
  const std::string why = "no store";
  check_rows({{"a rank that may be waiting", {ahead}, verdict::nothing},
              {"a rank that is stuck",
               {stuck(ahead)},
               verdict::hang,
               {"global rank 0 cannot finish call 2", why},
               "global rank 1"},
              {"a wait that gives up",
               {giving_up(reason::timeout, ahead)},
               verdict::hang,
               {"global rank 0 gave up waiting", "the last call made is call 2", why}},
              {"a late rank that left its report",
               {ahead, closed(behind)},
               verdict::hang,
               {"global rank 1 did not reach call 2"},
               why}},
             why);
}

TEST_CASE("diagnosis: a rank without a store finds the same by itself") {
  const auto states_of = [](const report& told) {
    return std::vector{told,
                       closed(told),
                       waiting(told),
                       stuck(told),
                       reported(stuck(told)),
                       still_for(499, stuck(told)),
                       still_for(500, stuck(told)),
                       giving_up(reason::timeout, told),
                       giving_up(reason::error, still_for(0, stuck(told))),
                       giving_up(reason::mismatch, told)};
  };
  // In the order of their keys.
  for (const report& first : states_of(group{"dp", {1, 3}}.rank(1, {sum(8)}))) {
    for (const report& second : states_of(group{"own", {3}}.rank(0, {send(4, 0)}))) {
      for (const report& third : states_of(world_of(4).rank(3, {sum(2)}))) {
        detail::job_status job = job_of({first, second, third});
        job.obstacle = "no store";
        const detail::finding own =
            detail::diagnose_own_calls({first, second, third}, job.obstacle);
        detail::finding expected = detail::diagnosis(job).result();
        expected.half_closed.clear();  // without a store, nobody will ask for those reports
        REQUIRE(own.text == expected.text);
        REQUIRE(detail::encode(own) == detail::encode(expected));
      }
    }
  }
}

TEST_CASE("diagnosis: a finding lists the communicators that it is about") {
  const group idle{"idle", {0, 1}};
  const detail::job_status job =
      job_of({giving_up(reason::mismatch, ahead), waiting(level), other.rank(0, {sum(8)}),
              other.rank(1, {}), idle.rank(0, {}), idle.rank(1, {})});
  const detail::finding found = detail::diagnosis(job).result();
  CHECK(found.text == "the ends differ");  // checked mode's own words
  CHECK(found.explained == std::vector<std::string>{"job/world"});
  CHECK(found.failing == std::vector<std::string>{"job/world"});
  CHECK(found.uneven == std::vector<std::string>{"job/other"});
}

TEST_CASE("diagnosis: a process answers for all its ranks") {
  const group four = world_of(4);
  const detail::job_status job =
      job_of({waiting(four.rank(0, {sum(8)})), waiting(four.rank(1, {sum(8)}))}, 2);
  const detail::diagnosis made(job);
  check_says(made.result().text, {"global ranks 2, 3 did not answer"});
  CHECK(made.witnesses() == std::vector{0});
}

TEST_CASE("diagnosis: a large job gives few witnesses and few lines") {
  const group large = world_of(100);
  std::vector<report> answers;
  answers.reserve(100);
  for (int rank = 0; rank < 100; ++rank) answers.push_back(stuck(large.rank(rank, {sum(8)})));
  CHECK(detail::diagnosis(job_of(answers)).witnesses().empty());

  answers.back() = stuck(large.rank(99, {sum(9)}));
  const std::vector<int> witnesses = detail::diagnosis(job_of(answers)).witnesses();
  CHECK(witnesses.size() == 64);
  CHECK(witnesses.back() == 99);

  // Each of ten groups has a late rank and one that waits.
  answers.clear();
  for (int first = 0; first < 20; first += 2) {
    const group one{detail::concat("group ", first), {first, first + 1}};
    answers.insert(answers.end(), {waiting(one.rank(0, {sum(8)})), one.rank(1, {})});
  }
  const std::string text = detail::diagnosis(job_of(answers)).result().text;
  CHECK(std::count(text.begin(), text.end(), '\n') == 12);
  CHECK(text.ends_with("and 8 more lines"));
}

}  // namespace reports
