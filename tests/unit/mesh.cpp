#include <spancl/core/error.hpp>
#include <spancl/core/mesh.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <cstddef>
#include <map>
#include <random>
#include <string>
#include <vector>

namespace {

using spancl::mesh;
using rank_sets = std::vector<std::vector<int>>;

template <class Call>
void check_refused(const Call& call, const std::string& words) {
  using Catch::Matchers::ContainsSubstring;
  CHECK_THROWS_MATCHES(call(), spancl::argument_error,
                       Catch::Matchers::MessageMatches(ContainsSubstring(words) &&
                                                       ContainsSubstring(" at mesh.cpp:")));
}

/// The coordinates of every rank, counted up like an odometer whose first wheel is the fastest.
rank_sets count_coordinates(const std::vector<mesh::axis>& axes) {
  rank_sets all;
  std::vector<int> wheels(axes.size());
  for (std::size_t carry = 0; carry < axes.size();) {
    all.push_back(wheels);
    for (carry = 0; carry < axes.size() && ++wheels[carry] == axes[carry].size; ++carry) {
      wheels[carry] = 0;
    }
  }
  return all;
}

/// Ranks whose coordinates agree once the `varied` axes are blanked form a group.
rank_sets reference_groups(const rank_sets& coordinates, const std::vector<std::size_t>& varied) {
  std::map<std::vector<int>, std::vector<int>> by_fixed;
  int rank = 0;
  for (std::vector<int> fixed : coordinates) {
    for (const std::size_t axis : varied) fixed[axis] = 0;
    by_fixed[fixed].push_back(rank++);
  }
  rank_sets groups;
  for (const auto& [fixed, members] : by_fixed) groups.push_back(members);
  std::sort(groups.begin(), groups.end());
  return groups;
}

}  // namespace

TEST_CASE("mesh gives Megatron's groups", "[mesh]") {
  const mesh grid({{"tp", 2}, {"dp", 2}, {"pp", 4}});
  CHECK(grid.size() == 16);
  CHECK(grid.groups("dp") ==
        rank_sets{{0, 2}, {1, 3}, {4, 6}, {5, 7}, {8, 10}, {9, 11}, {12, 14}, {13, 15}});
  CHECK(grid.groups("tp-pp") ==
        rank_sets{{0, 1, 4, 5, 8, 9, 12, 13}, {2, 3, 6, 7, 10, 11, 14, 15}});
  CHECK(grid.groups("pp-tp") == grid.groups("tp-pp"));
  CHECK(grid.group_of(7, "pp") == std::vector{3, 7, 11, 15});
  CHECK(grid.coordinate(13, "pp") == 3);

  const mesh four({{"tp", 2}, {"cp", 2}, {"dp", 2}, {"pp", 2}});
  CHECK(four.groups("dp-cp") ==
        rank_sets{{0, 2, 4, 6}, {1, 3, 5, 7}, {8, 10, 12, 14}, {9, 11, 13, 15}});
}

TEST_CASE("mesh takes one axis, two axes and axes of size 1", "[mesh]") {
  const mesh line({{"dp", 3}});
  CHECK(line.groups("dp") == rank_sets{{0, 1, 2}});
  REQUIRE(line.axes().size() == 1);
  CHECK(line.axes()[0].name == "dp");

  const mesh flat({{"tp", 1}, {"dp", 2}});
  CHECK(flat.groups("tp") == rank_sets{{0}, {1}});
}

TEST_CASE("random meshes agree with counting coordinates", "[mesh]") {
  std::mt19937 random(7);
  for (int round = 0; round < 50; ++round) {
    std::vector<mesh::axis> axes(1 + (random() % 4));
    std::vector<std::size_t> varied;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      axes[i] = {.name = "a" + std::to_string(i), .size = 1 + static_cast<int>(random() % 4)};
      varied.push_back(i);
    }
    std::shuffle(varied.begin(), varied.end(), random);
    varied.resize(1 + (random() % axes.size()));
    std::string names;
    for (const std::size_t i : varied) names += (names.empty() ? "" : "-") + axes[i].name;
    CAPTURE(round, names);

    const mesh grid(axes);
    const rank_sets coordinates = count_coordinates(axes);
    const rank_sets groups = reference_groups(coordinates, varied);
    REQUIRE(grid.groups(names) == groups);
    for (const auto& group : groups) {
      const int rank = group[random() % group.size()];
      REQUIRE(grid.group_of(rank, names) == group);
      REQUIRE(grid.coordinate(rank, axes[varied[0]].name) ==
              coordinates[static_cast<std::size_t>(rank)][varied[0]]);
    }
  }
}

TEST_CASE("mesh refuses bad axes", "[mesh]") {
  check_refused([] { return mesh(std::vector<mesh::axis>{}); }, "at least one axis");
  check_refused([] { return mesh({{"tp", 0}}); }, R"("tp" must have a size of at least 1)");
  check_refused([] { return mesh({{"tp", 2}, {"dp", -1}}); }, "tp = 2, dp = -1");
  check_refused([] { return mesh({{"tp", 2}, {"tp", 2}}); }, R"("tp" is listed twice)");
  check_refused([] { return mesh({{"", 2}}); }, "no name");
  check_refused([] { return mesh({{"tp-dp", 2}}); }, "contains '-'");
  check_refused([] { return mesh({{"a", 65536}, {"b", 32768}}); }, "more ranks than");
  CHECK(mesh({{"a", 65536}, {"b", 32767}}).size() == 2147418112);
}

TEST_CASE("mesh refuses bad questions and lists its axes", "[mesh]") {
  const mesh grid({{"tp", 2}, {"dp", 3}});
  check_refused([&] { return grid.groups("tp-pp"); },
                R"(unknown axis "pp"; the axes are tp = 2, dp = 3)");
  check_refused([&] { return grid.groups("tp_dp"); }, R"(unknown axis "tp_dp")");
  check_refused([&] { return grid.groups(""); }, R"(unknown axis "")");
  check_refused([&] { return grid.groups("tp-"); }, R"(unknown axis "")");
  check_refused([&] { return grid.groups("tp-dp-tp"); }, R"("tp" is named twice)");
  check_refused([&] { return grid.group_of(6, "tp"); }, "rank 6 is outside a mesh of size 6");
  check_refused([&] { return grid.coordinate(-1, "tp"); }, "rank -1 is outside");
  check_refused([&] { return grid.coordinate(0, "tp-dp"); }, R"(unknown axis "tp-dp")");
}
