#include <spancl/core/dimension.hpp>
#include <spancl/core/layout.hpp>

#include <catch2/catch_test_macros.hpp>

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
