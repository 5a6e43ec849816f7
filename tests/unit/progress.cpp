// What the reports of one communicator's ranks show: who differs, who is late, and who waits.

#include "reports.hpp"

#include <spancl/detail/watchdog/progress.hpp>

#include <catch2/catch_test_macros.hpp>

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

namespace reports {
namespace {

struct progress_row {
  std::string title;
  std::vector<report> answers;
  std::vector<std::string> disagreement = {};
  std::vector<std::pair<int, std::string>> late = {};  // ranks, and part of what is said of each
  std::vector<int> held_up = {};
  bool were_all_asked = true;
};

void check_rows(const std::vector<progress_row>& rows) {
  for (const progress_row& row : rows) {
    DYNAMIC_SECTION(row.title) {
      detail::group_progress found(row.answers.front());
      for (const report& told : row.answers) found.add(told);
      found.compare([&](int /*global_rank*/) { return row.were_all_asked; });

      check_says(found.disagreement(), row.disagreement);
      REQUIRE(found.delays().size() == row.late.size());
      for (std::size_t i = 0; i < row.late.size(); ++i) {
        CHECK(found.delays()[i].rank == row.late[i].first);
        check_says(found.delays()[i].text, {row.late[i].second});
      }
      std::vector<int> held_up;
      for (const report& told : row.answers) {
        if (found.holds_up(told)) held_up.push_back(told.rank);
      }
      CHECK(held_up == row.held_up);
    }
  }
}

const group two{"world", {0, 1}};
const group three{"world", {0, 1, 2}};
const group odd{"dp", {1, 3}};

}  // namespace

TEST_CASE("progress: ranks that agree") {
  check_rows({
      {"no calls", {two.rank(0, {}), two.rank(1, {})}},
      {"the same collectives",
       {waiting(two.rank(0, {sum(8), broadcast(4, 1)})),
        waiting(two.rank(1, {sum(8), broadcast(4, 1)}))}},
      {"histories of different lengths",
       {waiting(two.rank(0, {sum(8), sum(4)}, 1)), waiting(two.rank(1, {sum(8), sum(4)}))}},
      {"transfers do not count as collectives",
       {waiting(three.rank(0, {send(4, 1), sum(8)})), waiting(three.rank(1, {recv(4, 0), sum(8)})),
        waiting(three.rank(2, {sum(8)}))}},
      {"a transfer with oneself is not compared",
       {waiting(two.rank(0, {send(4, 0)})), two.rank(1, {})}},
      {.title = "a rank that could not be asked is not late",
       .answers = {waiting(two.rank(0, {sum(8), send(4, 1)}))},
       .were_all_asked = false},
      {"a rank that gave up after the same calls is not late",
       {waiting(two.rank(0, {sum(8)})), failed(reason::timeout, two.rank(1, {sum(8)}))}},
  });
}

TEST_CASE("progress: collectives that differ") {
  const auto pair = [](const std::vector<step>& first, const std::vector<step>& second,
                       std::size_t kept = 99) {
    return std::vector{waiting(two.rank(0, first, kept)), waiting(two.rank(1, second, kept))};
  };
  const std::string about_call = "the ranks disagree about call ";
  check_rows({
      {"in count",
       pair({sum(8), sum(4)}, {sum(8), sum(5)}),
       {about_call + "2 on \"world\"", "global rank 0", "of 4", "global rank 1", "of 5"},
       {},
       {0, 1}},
      {"in kind",
       pair({sum(8)}, {broadcast(8, 0)}),
       {about_call + "1", "all_reduce", "broadcast"},
       {},
       {0, 1}},
      {"in root",
       pair({broadcast(8, 0)}, {broadcast(8, 1)}),
       {about_call + "1", "root 0", "root 1"},
       {},
       {0, 1}},
      {"in order, of which the first is named",
       pair({sum(1), sum(2), sum(3), sum(4)}, {sum(1), sum(3), sum(2), sum(4)}),
       {about_call + "2"},
       {},
       {0, 1}},
      {"before what the histories keep",
       pair({sum(1), sum(8), sum(8)}, {sum(2), sum(8), sum(8)}, 1),
       {"disagree about one of calls 1 to 2", "checked mode"},
       {},
       {0, 1}},
      {"in the last call and also before it, so that the last is not the cause",
       pair({sum(1), sum(3)}, {sum(2), sum(4)}, 1),
       {"disagree about call 1 on \"world\", which is no longer", "later", "call 2", "of 3",
        "of 4"},
       {},
       {0, 1}},
      {"in a group, whose ranks have other numbers",
       {waiting(odd.rank(0, {sum(4)})), odd.rank(1, {sum(5)})},
       {about_call + "1 on \"dp\"", "global rank 1 (rank 0 there)", "global rank 3 (rank 1 there)"},
       {},
       {0}},
  });
}

TEST_CASE("progress: ranks that are late") {
  const report ahead = waiting(two.rank(0, {sum(8), sum(4)}));
  const report behind = two.rank(1, {sum(8)});
  const report level = two.rank(1, {sum(8), sum(4)});
  const auto late = [&](std::string title, std::vector<report> answers, std::string text) {
    return progress_row{std::move(title), std::move(answers), {}, {{1, std::move(text)}}, {0}};
  };
  check_rows({
      late("behind", {ahead, behind},
           "did not reach call 2, all_reduce of 4 float32 with sum at train.cu:9 on \"world\"; its "
           "last call there was call 1, all_reduce of 8"),
      late("before its first call", {ahead, two.rank(1, {})}, "did not reach call 1, all_reduce"),
      late("behind what the others keep",
           {waiting(two.rank(0, {sum(8), sum(4), sum(2)}, 1)), behind},
           "did not reach call 2 on \"world\""),
      late("behind and closed", {ahead, closed(behind)}, ", and closed the communicator"),
      late("behind and failed", {ahead, failed(reason::error, behind)},
           ", and had failed (it broke)"),
      late("level, but failed", {ahead, failed(reason::none, level)}, "had failed (it broke)"),
      late("level, but inside grouped", {ahead, in_open_batch(level)},
           "has not ended the grouped()"),
      late("silent", {ahead}, "did not answer (exited, killed or stopped) on \"world\""),
      late("silent, while a collective is stuck", {stuck(ahead)},
           "did not reach call 2 or died in it (no answer: exited, killed or stopped)"),
      late("silent, while a transfer is stuck", {stuck(two.rank(0, {sum(8), recv(4, 1)}))},
           "did not answer ("),
      {"a rank is held up only by one that is behind it",
       {waiting(three.rank(0, {sum(1), sum(2), sum(3)})), waiting(three.rank(1, {sum(1), sum(2)})),
        waiting(three.rank(2, {sum(1)}))},
       {},
       {{1, "did not reach call 3"}, {2, "did not reach call 2"}},
       {0, 1}},
      {"a rank whose calls have finished is not held up",
       {two.rank(0, {sum(8), sum(4)}), behind},
       {},
       {{1, "did not reach call 2"}}},
  });
}

TEST_CASE("progress: transfers") {
  check_rows({
      {"a missing receive",
       {waiting(two.rank(0, {send(4, 1), send(6, 1)})), waiting(two.rank(1, {recv(4, 0)}))},
       {},
       {{1, "did not make the recv for send 2 of global rank 0 on \"world\", which is send of 6"}},
       {0}},
      {"a missing send",
       {odd.rank(0, {}), waiting(odd.rank(1, {recv(4, 0)}))},
       {},
       {{0, "did not make the send for recv 1 of global rank 3 (rank 1 there) on \"dp\""}},
       {1}},
      {"both send first",
       {waiting(two.rank(0, {send(4, 1)})), waiting(two.rank(1, {send(4, 0)}))},
       {},
       {{1, "did not make the recv"}, {0, "did not make the recv"}},
       {0, 1}},
      {"a missed collective comes before a missed transfer",
       {waiting(two.rank(0, {sum(8), send(4, 1)})), two.rank(1, {})},
       {},
       {{1, "did not reach call 1"}},
       {0}},
      {"ends that differ hold up only their own ranks",
       {waiting(three.rank(0, {send(4, 1)})), waiting(three.rank(1, {recv(5, 0)})),
        waiting(three.rank(2, {}))},
       {"\"world\"", "send of 4", "recv of 5"},
       {},
       {0, 1}},
      {"ends that differed before what the histories keep",
       {waiting(two.rank(0, {send(4, 1), send(8, 1)}, 1)),
        waiting(two.rank(1, {recv(5, 0), recv(8, 0)}, 1))},
       {"no longer in their histories"},
       {},
       {0, 1}},
  });
}

}  // namespace reports
