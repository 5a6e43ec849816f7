#include <spancl/core/dimension.hpp>
#include <spancl/core/layout.hpp>
#include <spancl/core/routing.hpp>

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <list>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace {

using spancl::dimension;
using spancl::layout;
using sizes = std::vector<std::size_t>;

constexpr std::int64_t largest = std::numeric_limits<std::int64_t>::max();

/// Each rank's offset and count, then the total.
sizes spell(const layout& blocks) {
  sizes all;
  for (int rank = 0; rank < blocks.size(); ++rank) {
    all.insert(all.end(), {blocks.offset(rank), blocks.count(rank)});
  }
  all.push_back(blocks.total());
  return all;
}

sizes spell(const dimension& along) {
  return {along.outer(), along.extent(), along.inner(), along.total()};
}

/// The message of the `argument_error`, with the caller's file and line replaced by "here".
template <class Attempt>
std::string refusal_of(const Attempt& attempt, int line) {
  try {
    attempt();
  } catch (const spancl::argument_error& refusal) {
    const std::string here = "layout.cpp:" + std::to_string(line);
    std::string text = refusal.what();
    const std::size_t at = text.find(here);
    return at == std::string::npos ? text : text.replace(at, here.size(), "here");
  }
  return "nothing was refused";
}

#define REFUSAL_OF(...) refusal_of([&] { (void)(__VA_ARGS__); }, __LINE__)

static_assert(!std::is_constructible_v<layout, std::vector<float>>);
static_assert(!std::is_constructible_v<layout, std::array<bool, 2>>);
static_assert(!std::is_convertible_v<std::vector<int>, layout>);

}  // namespace

TEST_CASE("a layout shows its counts and offsets as ranges", "[layout]") {
  static_assert(std::random_access_iterator<spancl::layout_range::iterator>);
  using numbers = std::vector<std::size_t>;
  const spancl::layout blocks = spancl::layout{2, 0, 3}.scaled(10);
  CHECK(numbers(blocks.counts().begin(), blocks.counts().end()) == numbers{20, 0, 30});
  CHECK(numbers(blocks.offsets().begin(), blocks.offsets().end()) == numbers{0, 20, 20});
  CHECK(spancl::layout(blocks.counts()) == blocks);
  const spancl::layout_range of_temporary = spancl::layout{4, 5}.counts();
  CHECK((of_temporary.size() == 2 && of_temporary[1] == 5 && *--of_temporary.end() == 5));
  CHECK(spancl::layout().counts().begin() == spancl::layout().counts().end());
}

TEST_CASE("a layout packs its blocks in rank order", "[layout]") {
  CHECK(spell(layout{2, 0, 3}) == sizes{0, 2, 2, 0, 2, 3, 5});
  CHECK(spell(layout{0, 0}) == sizes{0, 0, 0, 0, 0});
  CHECK(spell(layout{7}) == sizes{0, 7, 7});
  CHECK(spell(layout()) == sizes{0});
  CHECK(layout(std::vector<int>()) == layout());
}

TEST_CASE("a layout takes any range of any integer type", "[layout]") {
  const layout expected{200, 1};
  const std::uint8_t plain[] = {200, 1};
  CHECK(layout(plain) == expected);
  CHECK(layout(std::span(plain)) == expected);
  CHECK(layout(std::list<short>{200, 1}) == expected);
  CHECK(layout(std::array<unsigned long long, 2>{200, 1}) == expected);
  CHECK(layout({std::size_t{200}, std::int8_t{1}}) == expected);
  CHECK(layout({4'000'000'000U, 4'000'000'000U}).total() == 8'000'000'000);
  CHECK(layout({largest - 1, 1}).total() == largest);
}

TEST_CASE("layouts are equal when their counts are", "[layout]") {
  CHECK(layout({1, 2}).scaled(3) == layout({3, 6}));
  CHECK(layout({1, 2}) != layout({2, 1}));
  CHECK(layout({1, 2}) != layout({1, 2, 0}));
}

TEST_CASE("scaling multiplies every count, and leaves the original alone", "[layout]") {
  const layout rows{2, 0, 3};
  CHECK(spell(rows.scaled(4)) == sizes{0, 8, 8, 0, 8, 12, 20});
  CHECK(rows.scaled(4).scaled(std::size_t{5}) == layout({40, 0, 60}));
  CHECK(rows.scaled(0) == layout({0, 0, 0}));
  CHECK(rows.scaled(0).scaled(largest) == layout({0, 0, 0}));
  CHECK(layout({0, 0}).scaled(largest).scaled(largest) == layout({0, 0}));
  CHECK(rows == layout({2, 0, 3}));
}

TEST_CASE("a layout outlives the one that it came from, and survives a move", "[layout]") {
  layout scaled = layout({1, 2}).scaled(2);
  const layout target = std::move(scaled);  // NOLINT(performance-move-const-arg)
  CHECK(target == layout({2, 4}));
  CHECK(scaled == target);  // NOLINT(bugprone-use-after-move)
}

TEST_CASE("a layout refuses negative counts, overflow and ranks that it lacks", "[layout]") {
  const std::vector<std::int8_t> narrow{1, -1};
  const layout pair{1, 2};
  const std::string at = "layout at here: ";
  CHECK(REFUSAL_OF(layout{3, -2}) == at + "rank 1 has the negative count -2");
  CHECK(REFUSAL_OF(layout(narrow)) == at + "rank 1 has the negative count -1");
  CHECK(REFUSAL_OF(layout{largest, 1}) ==
        at + "the total overflows at rank 1, which adds 1 to 9223372036854775807");
  CHECK(REFUSAL_OF(layout{~std::size_t{0}}) ==
        at + "the total overflows at rank 0, which adds 18446744073709551615 to 0");
  CHECK(REFUSAL_OF(pair.scaled(-1)) == at + "cannot scale 3 elements by -1, which is negative");
  CHECK(REFUSAL_OF(pair.scaled(largest / 2)) ==
        at + "cannot scale 3 elements by 4611686018427387903: the total overflows");
  CHECK(REFUSAL_OF(pair.scaled(largest)) ==
        at + "cannot scale 3 elements by 9223372036854775807: the total overflows");
  CHECK(REFUSAL_OF(pair.count(2)) == at + "there is no rank 2 among its 2");
  CHECK(REFUSAL_OF(pair.offset(-1)) == at + "there is no rank -1 among its 2");
  CHECK(REFUSAL_OF(layout().count(0)) == at + "there is no rank 0 among its 0");
}

TEST_CASE("even shards differ by one unit at most, and start at a multiple", "[layout]") {
  CHECK(layout::even(10, 4) == layout{3, 3, 2, 2});
  CHECK(layout::even(100, 3, 8) == layout{40, 32, 28});
  CHECK(layout::even(9, 4, 8) == layout{8, 1, 0, 0});
  CHECK(layout::even(0, 2) == layout{0, 0});
  CHECK(layout::even(largest, 2, largest - 1) == layout{largest - 1, 1});
  for (std::size_t total = 0; total < 40; ++total) {
    for (const std::size_t multiple : sizes{1, 3, 8}) {
      // Deals the units out one by one, and then takes back what is beyond the total.
      sizes dealt(5);
      std::size_t units = 0;
      for (; units * multiple < total; ++units) dealt[units % 5] += multiple;
      if (units != 0) dealt[std::min<std::size_t>(units, 5) - 1] -= (units * multiple) - total;
      CHECK(layout::even(total, 5, multiple) == layout(dealt));
    }
  }
  const std::string at = "layout at here: cannot shard ";
  CHECK(REFUSAL_OF(layout::even(-1, 2)) == at + "-1 elements among 2 ranks in multiples of 1");
  CHECK(REFUSAL_OF(layout::even(4, 0)) == at + "4 elements among 0 ranks in multiples of 1");
  CHECK(REFUSAL_OF(layout::even(4, 2, 0)) == at + "4 elements among 2 ranks in multiples of 0");
  CHECK(REFUSAL_OF(layout::even(4, 2, -8)) == at + "4 elements among 2 ranks in multiples of -8");
}

TEST_CASE("padded shards are equal, and the shortest multiple that is enough", "[layout]") {
  CHECK(layout::padded(100, 3, 8) == layout{40, 40, 40});
  CHECK(layout::padded(96, 3, 8) == layout{32, 32, 32});
  CHECK(layout::padded(3, 2, 8) == layout{8, 8});
  CHECK(layout::padded(10, 4) == layout{3, 3, 3, 3});
  CHECK(layout::padded(0, 2) == layout{0, 0});
  CHECK(REFUSAL_OF(layout::padded(4, 0)) ==
        "layout at here: cannot shard 4 elements among 0 ranks in multiples of 1");
}

TEST_CASE("a block views one rank's part of a buffer, and keeps what is known of it", "[layout]") {
  const layout blocks{1, 0, 3};
  std::vector<int> whole(4);
  const std::span<int> part = blocks.block(whole, 2);
  CHECK((part.data() == &whole[1] && part.size() == 3));
  static_assert(
      std::is_same_v<decltype(blocks.block(std::as_const(whole), 0)), std::span<const int>>);

  const spancl::any_span read_only(std::as_const(whole).data(), 4, spancl::dtype::int32,
                                   spancl::memory_space::host);
  const spancl::any_span untyped = blocks.block(read_only, 2);
  CHECK((untyped.data() == &whole[1] && untyped.size() == 3 && untyped.is_read_only()));
  CHECK((untyped.type() == spancl::dtype::int32 && untyped.space() == spancl::memory_space::host));

  const std::string at = "layout at here: ";
  CHECK(REFUSAL_OF(blocks.block(whole, 3)) == at + "there is no rank 3 among its 3");
  CHECK(REFUSAL_OF(blocks.block(part, 0)) ==
        at + "the buffer has 3 elements, but the layout's total is 4");
  struct every_other {
    [[nodiscard]] bool span_is_contiguous() const { return false; }
    [[nodiscard]] int* data() const { return nullptr; }
    [[nodiscard]] std::size_t size() const { return 4; }
  };
  CHECK(REFUSAL_OF(blocks.block(every_other(), 0)) ==
        at + "a strided view is not contiguous; copy it into a contiguous buffer first");
}

TEST_CASE("a routing is made from counts that every rank knows", "[layout]") {
  const spancl::routing plan({1, 0, 2, 3, /* from rank 1: */ 4, 5, 0, 6}, 2, 1);
  CHECK((plan.rank_count() == 2 && plan.rank() == 1 && plan.experts_per_rank() == 2));
  CHECK(plan.sent() == layout{4, 5, 0, 6});
  CHECK(plan.received() == layout{2, 9});
  CHECK(plan.received_by_sender() == layout{2, 0, 3, 6});
  CHECK(plan.scaled(2).scaled(5).received() == layout{20, 90});

  using spancl::routing;
  const std::string at = "routing at here: ";
  CHECK(REFUSAL_OF(routing({1, 2, 3, 4}, 1, 2)) == at + "there is no rank 2 among 1");
  CHECK(REFUSAL_OF(routing({1, 2, 3}, 2, 0)) == at + "3 counts do not divide evenly among 2 ranks");
  CHECK(REFUSAL_OF(routing({1, 2}, 2, 0)) ==
        at + "rank 0 has counts for 1 experts, which do not divide evenly among 2 ranks");
  CHECK(REFUSAL_OF(routing({1, 2, 3, -4}, 2, 0)) ==
        at + "rank 1 has the negative count -4 for expert 1");
  CHECK(REFUSAL_OF(routing({~std::size_t{0}, 2}, 1, 0)) ==
        at + "the total overflows at the counts of rank 0");
  CHECK(REFUSAL_OF(plan.scaled(-1)) == at + "cannot scale 21 elements by -1, which is negative");
}

TEST_CASE("a dimension splits a shape around it, counting from either end", "[dimension]") {
  CHECK(spell(dimension({2, 3, 4}, 0)) == sizes{1, 2, 12, 24});
  CHECK(spell(dimension({2, 3, 4}, 1)) == sizes{2, 3, 4, 24});
  CHECK(spell(dimension({2, 3, 4}, -1)) == sizes{6, 4, 1, 24});
  CHECK(spell(dimension(std::vector<std::int64_t>{2, 3, 4}, -3)) == sizes{1, 2, 12, 24});
  CHECK(spell(dimension({5}, 0)) == sizes{1, 5, 1, 5});
  CHECK(spell(dimension({2, 0, 4}, 2)) == sizes{0, 4, 1, 0});
}

TEST_CASE("a dimension refuses a wrong index or shape", "[dimension]") {
  const std::string at = "dimension at here: ";
  CHECK(REFUSAL_OF(dimension({2, 3}, 2)) == at + "there is no dimension 2 in a shape of 2");
  CHECK(REFUSAL_OF(dimension({2, 3}, -3)) == at + "there is no dimension -3 in a shape of 2");
  CHECK(REFUSAL_OF(dimension(sizes(), 0)) == at + "there is no dimension 0 in a shape of 0");
  CHECK(REFUSAL_OF(dimension({2, -3}, 0)) == at + "the extent -3 is negative");
  CHECK(REFUSAL_OF(dimension({largest, 4}, 0)) == at + "the extent 4 makes the size overflow");
}
