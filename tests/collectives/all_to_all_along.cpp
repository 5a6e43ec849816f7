// `all_to_all_along`, against a plain reference.

#include "fixture.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>

#include <cstddef>
#include <functional>
#include <list>
#include <numeric>
#include <random>
#include <string>
#include <vector>

namespace fixture {
namespace {

/// One `all_to_all_along`. Element i of rank r's input is `100000 * r + i`.
struct transposition {
  transposition(const communicator& on, std::vector<int> extents, int cut, int joined)
      : comm(on), shape(std::move(extents)), split(cut), join(joined) {}

  [[nodiscard]] std::size_t axis(int index) const {
    return static_cast<std::size_t>(index < 0 ? index + static_cast<int>(shape.size()) : index);
  }

  /// Follows each element of the output back to its sender, by its index in every dimension.
  [[nodiscard]] std::vector<int> expected() const {
    std::vector<int> piece = shape;
    piece[axis(split)] /= comm.size();
    std::vector<int> result = piece;
    result[axis(join)] *= comm.size();
    std::vector<int> values;
    for (int place = 0; place < total; ++place) {
      std::vector<int> index(shape.size());
      int rest = place;
      for (std::size_t at = shape.size(); at-- > 0; rest /= result[at])
        index[at] = rest % result[at];
      const int sender = index[axis(join)] / piece[axis(join)];
      index[axis(join)] %= piece[axis(join)];
      index[axis(split)] += comm.rank() * piece[axis(split)];
      int source = 0;
      for (std::size_t at = 0; at < shape.size(); ++at) source = (source * shape[at]) + index[at];
      values.push_back((100000 * sender) + source);
    }
    return values;
  }

  [[nodiscard]] bool needs_scratch() const {
    std::vector<int> piece = shape;
    piece[axis(split)] /= comm.size();
    piece.resize(std::max(axis(split), axis(join)));
    return comm.size() > 1 && total != 0 && piece != std::vector<int>(piece.size(), 1);
  }

  /// The output and the scratch lie between guards.
  void launch() {
    spancl::all_to_all_along(comm, in, slice(memory, 1, total),
                             slice(memory, total + 2, needs_scratch() ? total : 0),
                             spancl::dimension(shape, split), join);
  }

  void check() const {
    CAPTURE(shape, split, join);
    const std::vector<int> all = download(memory);
    const auto end = all.begin() + 1 + total;
    CHECK(std::vector(all.begin() + 1, end) == expected());
    CHECK(std::vector{all.front(), *end, all.back()} == repeated<int>(3, -1));
    CHECK(download(in) == sequence<int>(total, 100000 * comm.rank()));
  }

  const communicator& comm;
  std::vector<int> shape;
  int split;
  int join;
  int total = std::accumulate(shape.begin(), shape.end(), 1, std::multiplies<>());
  buffer<int> in = upload(sequence<int>(total, 100000 * comm.rank()));
  buffer<int> memory = upload(repeated<int>((2 * total) + 3, -1));
};

}  // namespace

TEST_CASE("all_to_all_along agrees with the reference for random shapes, grouped or not",
          "[many]") {
  const communicator& comm = world();
  std::mt19937 random(Catch::getSeed());
  const auto below = [&](int limit) {
    return static_cast<int>(random() % static_cast<unsigned>(limit));
  };
  for (int round = 0; round < 20; ++round) {
    std::list<transposition> calls;
    for (int dimensions = 1; dimensions <= 5; ++dimensions) {
      std::vector<int> shape(static_cast<std::size_t>(dimensions));
      for (int& extent : shape) extent = below(40) == 0 ? 0 : 1 + below(3);
      const int split = below(dimensions);
      shape[static_cast<std::size_t>(split)] *= comm.size();
      calls.emplace_back(comm, shape, split - (below(2) * dimensions),
                         below(2 * dimensions) - dimensions);
    }
    const auto launch_all = [&] {
      for (transposition& call : calls) call.launch();
    };
    round % 2 == 0 ? launch_all() : spancl::grouped(comm, launch_all);
    for (const transposition& call : calls) call.check();
  }
}

TEST_CASE("all_to_all_along turns rows into columns, for a run-time type too", "[pair]") {
  const auto pair = spancl::split(world(), world().rank() < 2 ? 0 : spancl::no_color, 0);
  if (!pair) return;
  // The ranks hold the upper and the lower half of a 4 x 4 matrix of 0 to 15.
  auto rows = upload(sequence<int>(8, 8 * pair->rank()));
  auto memory = upload(repeated<int>(16, -1));
  spancl::all_to_all_along(*pair, spancl::any_span(slice(rows, 0, 8)),
                           spancl::any_span(slice(memory, 0, 8)),
                           spancl::any_span(slice(memory, 8, 8)), {{2, 4}, 1}, 0);
  std::vector<int> columns = download(memory);
  columns.resize(8);
  CHECK(columns ==
        own<std::vector<int>>(*pair, {{0, 1, 4, 5, 8, 9, 12, 13}, {2, 3, 6, 7, 10, 11, 14, 15}}));
}

TEST_CASE("all_to_all_along refuses a wrong shape, size or overlap") {
  const communicator& comm = world();
  const int n = comm.size();
  const std::vector<int> before = sequence<int>(150, 0);
  auto memory = upload(before);
  const auto a = slice(memory, 0, 2 * n);
  const auto b = slice(memory, 50, 2 * n);
  const auto c = slice(memory, 100, 2 * n);
  const auto one = slice(memory, 149, 1);
  const spancl::dimension columns({2, n}, 1);
  const spancl::dimension deep(repeated<int>(17, 1), 0);
  const std::string overlap = " overlap, and this call cannot run in place";
  CHECK_REFUSED(comm, all_to_all_along(comm, one, b, c, columns, 0),
                "input has 1 elements, but the shape has ", 2 * n);
  CHECK_REFUSED(comm, all_to_all_along(comm, a, one, c, columns, 0),
                "output has 1 elements, but the input has ", 2 * n);
  for (const int join : {2, -3}) {
    CHECK_REFUSED(comm, all_to_all_along(comm, a, b, c, columns, join), "there is no dimension ",
                  join, " to join along in a shape of 2");
  }
  CHECK_REFUSED(comm, all_to_all_along(comm, a, b, c, deep, 0),
                "the shape has more than 16 dimensions");
  CHECK_REFUSED(comm, all_to_all_along(comm, a, a, c, columns, 0), "input and output", overlap);
  if (n > 1) {
    CHECK_REFUSED(comm, all_to_all_along(comm, a, b, c, {{1, 2 * n}, 0}, 1),
                  "the dimension's extent is 1, which does not divide evenly among ", n, " ranks");
    CHECK_REFUSED(comm, all_to_all_along(comm, a, b, one, columns, 0),
                  "scratch has 1 elements, but needs ", 2 * n);
    CHECK_REFUSED(comm, all_to_all_along(comm, a, b, a, columns, 0), "scratch and input", overlap);
    CHECK_REFUSED(comm, all_to_all_along(comm, a, b, b, columns, 0), "scratch and output", overlap);
  }
  CHECK(download(memory) == before);
  check_members(comm, sequence<int>(n, 0));
}

TEST_CASE("a group that is dropped makes none of all_to_all_along's copies", "[pair]") {
  const communicator comm = spare_world("dropped");
  transposition call(comm, {2, comm.size(), 2}, 1, 2);
  const auto throwing = [&] {
    call.launch();
    throw 1;
  };
  CHECK_THROWS_AS(spancl::grouped(comm, throwing), int);
  CHECK(download(call.memory) == repeated<int>((2 * call.total) + 3, -1));
}

}  // namespace fixture
