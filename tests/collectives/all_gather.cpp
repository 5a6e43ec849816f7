// The forms of `all_gather`, each with the `reduce_scatter` that mirrors it. against_reference.cpp
// and refusals.cpp try them among all the other collectives.

#include "fixture.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

namespace fixture {

TEST_CASE("all_gather and reduce_scatter give what vLLM's tests expect", "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  const int rank = pair.rank();

  const auto in = upload(sequence<float>(1000, 1000 * rank));
  buffer<float> all(2000);
  buffer<float> half(500);
  spancl::all_gather(pair, in, all);
  spancl::reduce_scatter(pair, in, half, spancl::sum);
  CHECK(download(all) == sequence<float>(2000, 0));
  CHECK(download(half) == sequence<float>(500, 1000 + (1000 * rank), 2));

  const spancl::layout blocks{81, 20};
  const auto uneven = upload(sequence<float>(101, 100 * rank));
  buffer<float> gathered(101);
  buffer<float> part(blocks.count(rank));
  spancl::all_gather_v(pair, slice(uneven, 0, rank == 0 ? 81 : 20), gathered, blocks);
  spancl::reduce_scatter_v(pair, uneven, part, blocks, spancl::sum);
  std::vector<float> expected = sequence<float>(81, 0);
  for (const float value : sequence<float>(20, 100)) expected.push_back(value);
  CHECK(download(gathered) == expected);
  CHECK(download(part) == (rank == 0 ? sequence<float>(81, 100, 2) : sequence<float>(20, 262, 2)));
}

TEST_CASE("all_gather_v into separate buffers gives FlagCX's example") {
  const std::vector<ints> expected{{0}, {1, 2}, {2, 3, 4}, {3, 4, 5, 6}};
  const communicator comm = first_ranks(std::min(world().size(), 4));
  if (!comm) return;
  const auto in = upload(sequence<int>(comm.rank() + 1, comm.rank()));
  std::vector<buffer<int>> outs;
  while (std::ssize(outs) < comm.size()) outs.emplace_back(outs.size() + 1);
  spancl::all_gather_v(comm, in, outs);
  for (std::size_t rank = 0; rank < outs.size(); ++rank) {
    CHECK(download(outs[rank]) == expected[rank]);
  }
}

TEST_CASE("a call along a dimension concatenates or cuts along it", "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  // Element [i][j][k] of rank r is the number rijk.
  const auto tensor = [](std::array<int, 3> shape, int scale = 1) {
    ints values;
    for (int i = 0; i < shape[0]; ++i) {
      for (int j = 0; j < shape[1]; ++j) {
        for (int k = 0; k < shape[2]; ++k) {
          const int rank = (i / 2) + (j / 3) + (k / 4);
          values.push_back(scale * ((1000 * rank) + (100 * (i % 2)) + (10 * (j % 3)) + (k % 4)));
        }
      }
    }
    return values;
  };
  ints mine = tensor({2, 3, 4});
  for (int& value : mine) value += 1000 * pair.rank();
  const auto in = upload(mine);
  for (int& value : mine) value *= 2;

  const std::array<std::array<int, 3>, 3> shapes{{{4, 3, 4}, {2, 6, 4}, {2, 3, 8}}};
  for (int index = -3; const auto& shape : shapes) {
    CAPTURE(index);
    buffer<int> whole(48);
    buffer<int> part(24);
    buffer<int> scratch(index == -3 ? 0 : 50);
    spancl::all_gather_along(pair, in, whole, scratch, spancl::dimension({2, 3, 4}, index));
    spancl::reduce_scatter_along(pair, whole, part, scratch, {shape, index + 3}, spancl::sum);
    CHECK(download(whole) == tensor(shape));
    CHECK(download(part) == mine);
    ++index;
  }
}

TEST_CASE("even shards are reduced and gathered in place", "[many]") {
  const communicator& comm = world();
  const int n = comm.size();
  for (const int total : {0, 1, 29, 101}) {
    const auto shards = spancl::layout::even(total, n, 8);
    auto data = upload(sequence<int>(total, comm.rank()));
    spancl::reduce_scatter_v(comm, data, shards.block(data, comm.rank()), shards, spancl::sum);
    const spancl::any_span untyped_data(slice(data, 0, total));
    spancl::all_gather_v(comm, shards.block(untyped_data, comm.rank()), untyped_data, shards);
    CHECK(download(data) == sequence<int>(total, n * (n - 1) / 2, n));
  }
}

}  // namespace fixture

#ifdef TEST_HOST_BACKEND
TEST_CASE("all ranks hear that one has no memory for what it gathers") {
  static bool is_memory_full = false;
  struct item {
    item() {
      if (is_memory_full) throw std::bad_alloc();
    }
    int value = 0;
  };
  const auto& comm = fixture::world();
  const std::vector<item> mine(1);
  is_memory_full = comm.rank() == 0;
  CHECK_THROWS_WITH(
      spancl::all_gather_v(comm, mine),
      Catch::Matchers::ContainsSubstring(comm.rank() == 0 ? "cannot allocate"
                                                          : "rank 0 has no memory for the result"));
  fixture::check_members(comm, fixture::sequence<int>(comm.size(), 0));
}
#endif
