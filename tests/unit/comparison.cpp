// What the default comparison concludes from the ranks' reports, with no rank waiting.

#include "reports.hpp"

#include <spancl/detail/watchdog/diagnosis.hpp>

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

namespace reports {
namespace {

const group pair{"world", {0, 1}};

detail::job_status job_with(const report& first, const report& second) {
  detail::job_status job(2, 1);
  job.of(0) = {still_for(0, first)};
  job.of(1) = {still_for(0, second)};
  return job;
}

detail::finding compared(const report& first, const report& second) {
  return detail::diagnosis(job_with(first, second)).result();
}

report complete(report told) {
  told.is_complete = true;
  return closed(told);
}

}  // namespace

TEST_CASE("a trail's milestones are the checksums that it had there", "[compare]") {
  detail::running_checksum running;
  std::vector<std::uint64_t> plain{0};
  std::mt19937_64 dice(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a test must repeat
  for (std::uint64_t count = 1; count < 70000; ++count) {
    const std::uint64_t term = dice();
    running.add(term);
    plain.push_back((plain.back() * detail::milestone::factor) + term);
    if (count > 100 && count % 997 != 0) continue;
    const detail::trail marks = running.milestones();
    REQUIRE(end_of(marks).count == count);
    REQUIRE(end_of(marks).before(term) == detail::milestone{count - 1, plain[count - 1]});
    for (const detail::milestone& mark : marks) REQUIRE(mark.checksum == plain[mark.count]);
  }
}

TEST_CASE("ranks that are far apart are compared by their checksums alone", "[compare]") {
  std::mt19937 dice(2);  // NOLINT(cert-msc32-c,cert-msc51-cpp): a test must repeat
  for (int trial = 0; trial < 20; ++trial) {
    const std::size_t apart = dice() % 1000;
    const std::size_t wrong = dice() % 100;
    std::vector<step> behind(wrong + 10 + (8 * apart), sum(8));
    const std::vector<step> ahead(behind.size() + apart, sum(8));
    CAPTURE(apart, wrong);
    CHECK(compared(pair.rank(0, ahead, 1), pair.rank(1, behind, 1)).text.empty());
    behind[wrong] = sum(9);
    CHECK(compared(pair.rank(0, ahead, 1), pair.rank(1, behind, 1)).disagreed.size() == 1);
  }
}

TEST_CASE("a difference is a mismatch unless the program has heard of it", "[compare]") {
  const report first = pair.rank(0, {sum(8), sum(4)});
  report second = pair.rank(1, {sum(8), sum(5)});
  const detail::finding found = compared(first, second);
  check_says(found.text, {"about call 2", "of 4", "of 5"});
  CHECK((found.disagreed.size() == 1 && !found.is_hang && !found.has_no_taker));
  CHECK(compared(closed(first), closed(second)).has_no_taker);

  detail::job_status again = job_with(first, second);
  again.disagreed.push_back(first.key);
  CHECK(detail::diagnosis(again).result().text.empty());

  second = failed(reason::none, second);
  CHECK(compared(first, second).text.empty());
  second.was_aborted = true;
  CHECK(!compared(first, second).text.empty());
  second.is_tentative = true;
  CHECK(compared(first, second).text.empty());
}

TEST_CASE("fewer calls are a mismatch only once all ranks have made their last", "[compare]") {
  const report longer = pair.rank(0, {sum(8), broadcast(4, 0)});
  const report shorter = pair.rank(1, {sum(8)});
  CHECK(compared(longer, complete(shorter)).text.empty());
  CHECK(compared(complete(longer), closed(shorter)).text.empty());
  check_says(compared(complete(longer), complete(shorter)).text,
             {"how many calls", "rank 1 did not reach call 2, broadcast"});
  check_says(compared(complete(pair.rank(0, {send(4, 1)})), complete(pair.rank(1, {}))).text,
             {"how many calls", "rank 1 did not make the recv"});
}

TEST_CASE("histories are fetched only from ranks that have come to rest apart", "[compare]") {
  const report ahead = pair.rank(0, std::vector(9, sum(8)), 1);
  report behind = pair.rank(1, std::vector(5, sum(8)), 1);
  CHECK(detail::diagnosis(job_with(ahead, behind)).witnesses().empty());
  behind.has_come_to_rest = true;
  CHECK(detail::diagnosis(job_with(ahead, behind)).witnesses() == std::vector{0, 1});
  CHECK(detail::diagnosis(job_with(pair.rank(0, std::vector(5, sum(8)), 1), behind))
            .witnesses()
            .empty());
}

TEST_CASE("a closed rank's report is wanted until all have closed", "[compare]") {
  const report first = closed(pair.rank(0, {sum(8)}));
  CHECK(compared(first, pair.rank(1, {sum(8)})).half_closed.size() == 1);
  CHECK(compared(first, closed(pair.rank(1, {sum(8)}))).half_closed.empty());
}

TEST_CASE("a view's shape is read back from its word", "[compare]") {
  using enum spancl::element_order;
  const auto text = [](const std::vector<std::size_t>& extents, spancl::element_order order) {
    const detail::view_shape shape = detail::pack_shape(extents, order);
    return shape == detail::view_shape::flat ? "flat" : describe(shape);
  };
  CHECK(text({2, 3}, row_major) == "2 x 3, row-major");
  CHECK(text({1, 3, 1, 2}, column_major) == "3 x 2, column-major");
  CHECK(text({8, 32768, 64, 129}, row_major) == "8 x 32768 x 64 x 129, row-major");
  CHECK(text({3, (std::size_t{1} << 40U) + 1}, row_major) == "3 x 1099511627777, row-major");
  CHECK(text({1, 6}, column_major) == "flat");
  CHECK(text({2, 0, 3}, row_major) == "flat");
  std::vector<std::size_t> many(14, 2);
  many.front() = 3;
  const std::string long_one = text(many, row_major);
  std::swap(many[0], many[1]);
  CHECK((long_one.starts_with("the shape ") && long_one != text(many, row_major)));
}

TEST_CASE("labels are kept within a bound, and those in use are kept longest", "[compare]") {
  detail::label_texts texts;
  const detail::label_id once = texts.add("once");
  const detail::label_id often = texts.add("often");
  for (std::size_t step = 0; step < 3 * detail::label_texts::least_kept; ++step) {
    static_cast<void>(texts.add("step " + std::to_string(step)));
    if (step % 1000 == 0) CHECK((texts[often] == "often" && texts.add("often") == often));
  }
  CHECK(texts[once].starts_with("..."));
  CHECK((texts.add("once") == once && texts[once] == "once"));
  CHECK(texts.add("") == detail::label_id::none);

  std::string start;
  for (int letter = 0; letter < 100; ++letter) start += "\xc3\xa9";
  const std::string cut = texts[texts.add(start + "a")];
  CHECK((cut.size() <= 160 && cut.starts_with(start.substr(0, 140) + "...")));
  CHECK(cut != texts[texts.add(start + "b")]);
}

TEST_CASE("a discarded capture leaves the history as it was", "[compare]") {
  detail::call_history history(2);
  const auto record = [&](std::size_t count) {
    history.record({.kind = detail::operation::all_gather, .count = count});
  };
  for (int call = 0; call < 3000; ++call) record(1);
  const detail::trail before = history.of_collectives().calls.milestones();
  const auto start = history.begin_capture();
  for (int call = 0; call < 100; ++call) record(2);
  history.end_capture(start, false);
  CHECK(history.of_collectives().calls.milestones() == before);
  const std::vector<detail::past_call> kept = history.last(detail::call_history::capacity);
  CHECK((kept.size() == 1947 && kept.front().number == 3000));
  CHECK(std::all_of(kept.begin(), kept.end(), [](auto& one) { return one.what.count == 1; }));
}

}  // namespace reports
