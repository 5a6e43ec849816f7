// What only the host backend does. Expected values come from raw MPI, through its profiling names
// so that the spy sees the library alone.

#include "spy.hpp"
#include "world.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <thread>
#include <vector>

namespace {

using namespace host_test;
using spancl::mpi::communicator;
using ints = std::vector<int>;

/// Distinct on every rank and at every place.
ints numbered(const communicator& comm, std::size_t count) {
  ints values(count);
  std::iota(values.begin(), values.end(), 100'000 * (comm.rank() + 1));
  return values;
}

/// A layout, and the same as MPI's counts and displacements.
struct shares {
  explicit shares(const ints& given) : blocks(given), counts(given), offsets(given) {
    std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(), 0);
  }

  spancl::layout blocks;
  ints counts;
  ints offsets;
};

/// A third are empty, and a few are large enough for MPI's other algorithms.
ints random_counts(std::mt19937& random, int size) {
  ints counts(to_size(size));
  for (int& count : counts) {
    const unsigned most = random() % 16 == 0 ? 1500 : 12;
    count = random() % 3 == 0 ? 0 : static_cast<int>(random() % most);
  }
  return counts;
}

/// Whether a rank works in place is its own affair, so they differ.
void compare_with_mpi(const communicator& comm, const shares& all, int root, bool in_place) {
  const std::size_t own = all.blocks.count(comm.rank());
  const int mine = static_cast<int>(own);
  const int* counts = all.counts.data();
  const int* offsets = all.offsets.data();
  const ints part = numbered(comm, own);
  const ints whole = numbered(comm, all.blocks.total());
  ints large;
  ints small;
  const auto reset = [&] {
    large = whole;
    const auto own_block = std::span(large).subspan(all.blocks.offset(comm.rank()), own);
    small.assign(own, -1);
    return in_place ? own_block : std::span(small);
  };
  const auto as_ints = [](std::span<int> values) { return ints(values.begin(), values.end()); };

  ints gathered(whole.size());
  PMPI_Allgatherv(part.data(), mine, MPI_INT, gathered.data(), counts, offsets, MPI_INT, world());
  auto block = reset();
  std::copy(part.begin(), part.end(), block.begin());
  spancl::all_gather_v(comm, block, large, all.blocks);
  REQUIRE(large == gathered);

  block = reset();
  std::copy(part.begin(), part.end(), block.begin());
  spancl::gather_v(comm, block, large, all.blocks, root);
  if (comm.rank() == root) REQUIRE(large == gathered);

  ints expected(own);
  PMPI_Reduce_scatter(whole.data(), expected.data(), counts, MPI_INT, MPI_SUM, world());
  block = reset();
  spancl::reduce_scatter_v(comm, large, block, all.blocks, spancl::sum);
  REQUIRE(as_ints(block) == expected);

  for (int& total : expected) total *= 2;
  block = reset();
  spancl::reduce_scatter_v(comm, large, block, all.blocks, spancl::premul_sum(2));
  REQUIRE(as_ints(block) == expected);

  for (int& total : expected) total /= 2 * comm.size();
  block = reset();
  spancl::reduce_scatter_v(comm, large, block, all.blocks, spancl::avg);
  REQUIRE(as_ints(block) == expected);

  PMPI_Scatterv(whole.data(), counts, offsets, MPI_INT, expected.data(), mine, MPI_INT, root,
                world());
  block = reset();
  spancl::scatter_v(comm, large, block, all.blocks, root);
  REQUIRE(as_ints(block) == expected);
}

void compare_all_to_all_v(const communicator& comm, std::mt19937& random) {
  ints sent_counts;
  ints received_counts;
  for (int sender = 0; sender < comm.size(); ++sender) {
    const ints row = random_counts(random, comm.size());
    if (sender == comm.rank()) sent_counts = row;
    received_counts.push_back(row[to_size(comm.rank())]);
  }
  const shares sent(sent_counts);
  const shares received(received_counts);
  const ints in = numbered(comm, sent.blocks.total());
  ints expected(received.blocks.total());
  PMPI_Alltoallv(in.data(), sent.counts.data(), sent.offsets.data(), MPI_INT, expected.data(),
                 received.counts.data(), received.offsets.data(), MPI_INT, world());
  ints out(expected.size());
  spancl::all_to_all_v(comm, in, out, sent.blocks, received.blocks);
  REQUIRE(out == expected);

  out.assign(out.size(), 0);
  spancl::grouped(comm, [&] {
    spancl::all_to_all_v(comm, in, out, spancl::layout(sent_counts),
                         spancl::layout(received_counts));
    const spancl::layout reuses_the_memory(ints(to_size(comm.size()), 1 << 20));
  });
  REQUIRE(out == expected);
}

void compare_seeded_layouts(const communicator& comm) {
  for (unsigned seed = 0; seed < 25; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    ints counts = random_counts(random, comm.size());
    if (seed % 5 == 0) counts.assign(counts.size(), static_cast<int>(seed));
    const int root = static_cast<int>(seed) % comm.size();
    compare_with_mpi(comm, shares(counts), root, (random() >> comm.rank()) % 2 == 0);
    compare_all_to_all_v(comm, random);
  }
}

ints sum_by_mpi(ints values) {
  PMPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT, MPI_SUM,
                 world());
  return values;
}

/// Pretends, while it lives, that even and odd ranks are on two machines.
struct two_machines {
  two_machines() { spy::machines = 2; }
  two_machines(const two_machines&) = delete;
  two_machines& operator=(const two_machines&) = delete;
  ~two_machines() { spy::machines = 1; }
};

}  // namespace

TEST_CASE("seeded layouts give what MPI's own collectives give, and use them", "[results]") {
  const two_machines no_window;
  const auto comm = borrow_world();
  spy::seen = {};
  compare_seeded_layouts(comm);
  for (const char* name : {"MPI_Allgatherv", "MPI_Reduce_scatter"}) {
    CHECK(spy::seen.calls[name] > 0);
  }
  for (const char* name : {"MPI_Bcast", "MPI_Reduce"}) {
    CHECK(spy::seen.calls[name] == 0);
  }
}

TEST_CASE("on one machine the collectives of a layout share the window", "[results]") {
  const auto comm = borrow_sharing_world();
  spy::seen = {};
  compare_seeded_layouts(comm);
  CHECK(shared_mappings() == 1);

  constexpr int chunk = spancl::detail::host::slot::capacity / sizeof(int);
  for (const int count : {chunk - 1, chunk, chunk + 1, (3 * chunk) + 1031}) {
    CAPTURE(count);
    ints counts(to_size(comm.size()));
    counts.front() = 5;
    counts.back() = count - 5;
    compare_with_mpi(comm, shares(counts), 0, comm.rank() == 0);
    counts.assign(counts.size(), count);
    compare_with_mpi(comm, shares(counts), 0, comm.rank() == 1);
    counts.front() = 2 * chunk;
    compare_with_mpi(comm, shares(counts), 0, comm.rank() != 0);
    counts.back() = 0;
    compare_with_mpi(comm, shares(counts), 0, false);
  }
  CHECK(spy::seen.calls["MPI_Reduce_scatter"] == 0);
  CHECK(spy::seen.calls["MPI_Allgatherv"] == 0);
  CHECK(spy::seen.calls["MPI_Isend"] == 0);
}

TEST_CASE("broadcast, reduce and all_to_all share the window at every size", "[results]") {
  using spancl::detail::host::slot;
  const auto comm = borrow_sharing_world();
  spy::seen = {};
  const std::size_t ranks = to_size(comm.size());
  constexpr std::size_t brief = slot::brief_capacity / sizeof(int);
  constexpr std::size_t chunk = slot::capacity / sizeof(int);
  int root = 0;
  for (const std::size_t count : std::array<std::size_t, 11>{
           1, brief / (ranks - 1), (brief / (ranks - 1)) + 1, brief, brief + 1, 1025,
           chunk / (ranks - 1), chunk, chunk + 1, (3 * chunk) + 1031, 2}) {
    CAPTURE(count);
    root = (root + 1) % comm.size();
    const int length = static_cast<int>(count);
    const ints in = numbered(comm, count);
    ints expected = in;
    PMPI_Bcast(expected.data(), length, MPI_INT, root, world());
    ints out(count);
    spancl::broadcast(comm, in, out, root);
    REQUIRE(out == expected);

    out = in;
    spancl::reduce(comm, out, spancl::sum, root);
    const ints total = sum_by_mpi(in);
    REQUIRE(out == (comm.rank() == root ? total : in));

    const ints whole = numbered(comm, count * ranks);
    expected.resize(whole.size());
    PMPI_Alltoall(whole.data(), length, MPI_INT, expected.data(), length, MPI_INT, world());
    out.assign(whole.size(), 0);
    spancl::all_to_all(comm, whole, out);
    REQUIRE(out == expected);
  }
  CHECK(spy::seen.calls.empty());
}

TEST_CASE("experts' rows arrive whole when a step ends in the middle of one", "[results]") {
  const auto comm = borrow_sharing_world();
  constexpr int local = 3;
  // Rank 0 sends nothing, and so only hears from the others that there are more steps.
  const auto rows = [](int sender, int expert) { return sender * (expert % 4) * 5003; };
  const auto append = [&](ints& to, int sender, int expert) {
    for (int row = 0; row < rows(sender, expert); ++row)
      to.push_back((((row * 8) + sender) * 32) + expert);
  };
  ints counts;
  ints tokens;
  ints expected;
  for (int expert = 0; expert < local * comm.size(); ++expert) {
    counts.push_back(rows(comm.rank(), expert));
    append(tokens, comm.rank(), expert);
    for (int sender = 0; sender < comm.size() && expert / local == comm.rank(); ++sender)
      append(expected, sender, expert);
  }
  const spancl::routing plan = spancl::exchange_routing(comm, counts);
  ints arrived(expected.size());
  ints back(tokens.size());
  spancl::dispatch(comm, tokens, arrived, plan);
  spancl::combine(comm, arrived, back, plan);
  CHECK(arrived == expected);
  CHECK(back == tokens);
}

TEST_CASE("a blocking call is one step, and a second only after a pairwise call", "[results]") {
  const auto comm = borrow_sharing_world();
  const auto steps_of = [&](const auto& call) {
    const std::uint32_t before = state_of(comm).window.step();
    call();
    return state_of(comm).window.step() - before;
  };
  const auto sums = [&] { CHECK(spancl::all_reduce_value(comm, 1, spancl::sum) == comm.size()); };
  CHECK(steps_of([&] { spancl::barrier(comm); }) == 1);
  CHECK(steps_of(sums) == 1);
  std::mt19937 random(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp): all ranks need the same counts
  compare_all_to_all_v(comm, random);
  CHECK(steps_of(sums) == 2);
  CHECK(steps_of(sums) == 1);
}

TEST_CASE("ranks that only send do not wait for those that receive", "[results]") {
  const auto comm = borrow_sharing_world();
  const bool is_root = comm.rank() == 0;
  const bool root_sends = GENERATE(false, true);
  ints counts(to_size(comm.size()), 20);
  counts[0] = 7;
  const spancl::layout uneven(counts);
  const std::size_t ranks = to_size(comm.size());
  const std::size_t own = uneven.count(comm.rank());
  // The receivers begin only when the senders have ended.
  if (is_root != root_sends) MPI_Barrier(world());
  for (int round = 0; round < 10; ++round) {
    const ints given(20 * ranks, (100 * round) + comm.rank());
    const std::span in(given);
    ints data(90, given[0]);
    ints even(root_sends ? 20 : 20 * ranks);
    ints blocks(root_sends ? own : uneven.total());
    if (root_sends) {
      spancl::broadcast(comm, data, 0);
      spancl::scatter(comm, in, even, 0);
      spancl::scatter_v(comm, in.first(uneven.total()), blocks, uneven, 0);
    } else {
      spancl::reduce(comm, data, spancl::maximum, 0);
      spancl::gather(comm, in.first(20), even, 0);
      spancl::gather_v(comm, in.first(own), blocks, uneven, 0);
    }
    const int expected = (100 * round) + (root_sends ? 0 : comm.size() - 1);
    if (root_sends || is_root)
      CHECK(ints{data.back(), even.back(), blocks.back()} == ints(3, expected));
  }
  if (is_root == root_sends) MPI_Barrier(world());
}

TEST_CASE("a sender that runs ahead overwrites nothing that is still to be read", "[results]") {
  const auto comm = borrow_sharing_world();
  const std::size_t ranks = to_size(comm.size());
  std::mt19937 random(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp): all ranks need the same calls
  int wrong = 0;
  for (int run = 0; run < 24; ++run) {
    const auto root = static_cast<int>(random() % ranks);
    if (random() % ranks == to_size(comm.rank()))
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    for (int value = 0, end = static_cast<int>(random() % 200); value < end; ++value) {
      const std::size_t count = 1 + (random() % (random() % 40 == 0 ? 40'000 : 100));
      const ints own(count, value + comm.rank());
      const ints whole(count * ranks, value + comm.rank());
      ints out(run % 4 == 3 ? whole.size() : count);
      ints expected(count, value + root);
      if (run % 4 == 0) spancl::broadcast(comm, own, out, root);
      if (run % 4 == 1) spancl::scatter(comm, whole, out, root);
      if (run % 4 == 2) spancl::reduce(comm, own, out, spancl::minimum, root);
      if (run % 4 == 3) spancl::gather(comm, own, out, root);
      if (run % 4 >= 2) expected.clear();
      for (std::size_t at = expected.size(); at < out.size(); ++at)
        expected.push_back(value + static_cast<int>(at / count));
      if ((run % 4 < 2 || comm.rank() == root) && out != expected) ++wrong;
      // Calls in which all wait take their slots in another order.
      if (random() % 70 == 0 &&
          spancl::all_reduce_value(comm, value + comm.rank(), spancl::minimum) != value)
        ++wrong;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("a long batch of transfers keeps their order", "[results]") {
  const auto comm = borrow_world();
  const ints in = numbered(comm, 3000);
  ints out(in.size());
  const int last = (comm.rank() + comm.size() - 1) % comm.size();
  spancl::grouped(comm, [&] {
    for (std::size_t at = 0; at < in.size(); ++at) {
      spancl::send(comm, std::span(in).subspan(at, 1), (comm.rank() + 1) % comm.size());
      spancl::recv(comm, std::span(out).subspan(at, 1), last);
    }
  });
  ints expected(in.size());
  std::iota(expected.begin(), expected.end(), 100'000 * (last + 1));
  CHECK(out == expected);
}

TEST_CASE("a gather that bypasses the cache arrives at any alignment", "[results]") {
  const auto comm = borrow_world();
  const std::size_t each = (spancl::detail::host::shortest_streamed / to_size(comm.size())) + 7;
  const int count = static_cast<int>(each);
  std::vector<std::uint8_t> in(each);
  std::iota(in.begin(), in.begin() + 251, comm.rank());
  for (std::size_t filled = 251; filled < each; filled *= 2) {
    std::memcpy(&in[filled], in.data(), std::min(filled, each - filled));
  }
  std::vector<std::uint8_t> expected(each * to_size(comm.size()));
  PMPI_Allgather(in.data(), count, MPI_BYTE, expected.data(), count, MPI_BYTE, world());
  std::vector<std::uint8_t> out(expected.size());
  spancl::all_gather(comm, in, out);
  CHECK(std::memcmp(out.data(), expected.data(), out.size()) == 0);
}

TEST_CASE("different calls follow each other in the window with no wait between", "[results]") {
  const auto comm = borrow_world();
  const std::size_t each = GENERATE(1000U, 9000U);
  const std::size_t ranks = to_size(comm.size());
  int wrong = 0;
  for (int round = 0; round < 25; ++round) {
    ints all(each * ranks, -1);
    const auto own = std::span(all).subspan(each * to_size(comm.rank()), each);
    std::fill(own.begin(), own.end(), round + comm.rank());
    spancl::all_gather(comm, own, all);
    spancl::all_reduce(comm, all, spancl::sum);
    spancl::reduce_scatter(comm, all, own, spancl::premul_sum(3));
    const int expected = 3 * comm.size() * comm.size() * (round + comm.rank());
    if (ints(own.begin(), own.end()) != ints(each, expected)) ++wrong;
  }
  CHECK(wrong == 0);
}

TEST_CASE("large blocks arrive when only some ranks work in place", "[results]") {
  std::optional<two_machines> no_window;
  if (GENERATE(false, true)) no_window.emplace();
  const auto comm = borrow_world();
  ints counts(to_size(comm.size()), 1);
  counts[1] = 600'000;
  compare_with_mpi(comm, shares(counts), 0, comm.rank() == 1);
  counts.assign(counts.size(), 600'000 / comm.size());
  compare_with_mpi(comm, shares(counts), 0, comm.rank() == 0);
}

TEST_CASE("across machines, the mean of integers is exact though their sum overflows",
          "[results]") {
  const two_machines no_window;
  const auto comm = borrow_world();
  state_of(comm).piece_limit = GENERATE(104U, 1U << 20U);
  using longs = std::vector<std::int64_t>;
  const auto from = [](std::size_t first, std::size_t count, int rank) {
    longs values(count);
    std::iota(values.begin(), values.end(),
              (std::int64_t{3} << 61U) + static_cast<std::int64_t>(first) + rank);
    return values;
  };
  const int middle = (comm.size() - 1) / 2;
  const longs in = from(0, 25, comm.rank());
  longs out(in.size());
  spancl::all_reduce(comm, in, out, spancl::avg);
  CHECK(out == from(0, 25, middle));

  for (const std::size_t total : {std::size_t{24}, std::size_t{25}}) {
    const spancl::layout blocks = spancl::layout::even(total, comm.size());
    longs own(blocks.count(comm.rank()));
    spancl::reduce_scatter_v(comm, std::span(in).first(total), own, blocks, spancl::avg);
    CHECK(own == from(blocks.offset(comm.rank()), own.size(), middle));
  }
}

TEST_CASE("what is too long for one MPI call is split", "[results]") {
  const two_machines no_window;
  const auto comm = borrow_world();
  const std::size_t limit = GENERATE(64U, 104U);
  state_of(comm).piece_limit = limit;
  spy::seen = {};
  compare_seeded_layouts(comm);

  const int last = comm.size() - 1;
  for (const std::size_t count : {limit / 4, (limit / 2) + 1, 30 * to_size(comm.size())}) {
    const ints in = numbered(comm, count);
    const ints total = sum_by_mpi(in);
    ints out(count);
    spancl::all_reduce(comm, in, out, spancl::sum);
    REQUIRE(out == total);

    spancl::reduce(comm, in, out, spancl::premul_sum(2), last);
    REQUIRE(out.back() == (comm.rank() == last ? 2 : 1) * total.back());

    ints expected = in;
    PMPI_Bcast(expected.data(), static_cast<int>(count), MPI_INT, last, world());
    spancl::broadcast(comm, in, out, last);
    REQUIRE(out == expected);

    out.assign(count, 0);
    if (comm.rank() == last) spancl::send(comm, in, 0);
    if (comm.rank() == 0) spancl::recv(comm, out, last);
    if (comm.rank() == 0) REQUIRE(out == expected);

    if (count % to_size(comm.size()) != 0) continue;
    const int each = static_cast<int>(count) / comm.size();
    PMPI_Alltoall(in.data(), each, MPI_INT, expected.data(), each, MPI_INT, world());
    spancl::all_to_all(comm, in, out);
    REQUIRE(out == expected);
  }
  CHECK(spy::seen.longest == limit);
}

TEST_CASE("a grouped collective matches one that another rank calls alone", "[results]") {
  const auto comm = borrow_world();
  const auto other = borrow_world();
  const ints in = numbered(comm, 5000);
  ints gathered(in.size() * to_size(comm.size()));
  ints total(in.size());
  ints first(in.size());
  ints again(in.size());
  const auto calls = [&] {
    spancl::all_gather(comm, in, gathered);
    spancl::all_reduce(comm, in, total, spancl::sum);
    spancl::broadcast(other, in, first, 1);
    spancl::all_reduce(comm, in, again, spancl::sum);
  };
  if (comm.rank() == 0) {
    spancl::grouped(other, [&] {
      calls();
      CHECK(total.back() == 0);
    });
  } else {
    calls();
  }
  CHECK(total == sum_by_mpi(in));
  CHECK(again == total);
  CHECK(gathered[9999] == 204'999);
  CHECK(first.back() == 204'999);
}

TEST_CASE("the allocating all_gather_v gives a vector, and bytes for bool", "[results]") {
  const auto comm = borrow_world();
  const std::array flags{comm.rank() == 1, true};
  const spancl::mpi::bool_vector all = spancl::all_gather_v(comm, flags).data;
  REQUIRE(all.size() == 2 * to_size(comm.size()));
  CHECK(ints(all.begin(), all.begin() + 4) == ints{0, 1, 1, 1});

  struct no_default {
    explicit no_default(int given) : value(given) {}
    int value;
  };
  const std::array mine{no_default(comm.rank())};
  const std::vector<no_default> gathered = spancl::all_gather_v(comm, mine).data;
  CHECK(gathered.back().value == comm.size() - 1);
}

TEST_CASE("on one machine all_reduce adds in rank order in a window", "[results]") {
  auto comm = borrow_world();
  const auto value = [](int rank, std::size_t at) {
    return 1.0F / static_cast<float>(3 + (at % 977) + (7 * to_size(rank)));
  };
  spy::seen = {};
  constexpr std::size_t chunk = spancl::detail::host::slot::capacity / sizeof(float);
  for (const std::size_t count :
       std::array<std::size_t, 10>{1, 7, 1024, 1025, chunk / 2, (chunk / 2) + 1, chunk - 1, chunk,
                                   chunk + 1, (3 * chunk) + 1031}) {
    CAPTURE(count);
    std::vector<float> in(count + 1);
    std::vector<float> expected(count);
    for (std::size_t at = 0; at < count; ++at) {
      in[at + 1] = value(comm.rank(), at);
      for (int rank = 0; rank < comm.size(); ++rank) expected[at] += value(rank, at);
    }
    std::vector<float> apart(count);
    const auto misaligned = std::span(in).subspan(1);
    const auto out = (to_size(comm.rank()) + count) % 2 == 0 ? misaligned : std::span(apart);
    spancl::all_reduce(comm, misaligned, out, spancl::sum);
    REQUIRE(std::equal(out.begin(), out.end(), expected.begin()));
  }
  CHECK(spy::seen.longest <= 16);  // the name of the window's file
  CHECK(shared_mappings() == 1);
  comm.close();
  CHECK(shared_mappings() == 0);
}

TEST_CASE("a group on one machine has its own window, and one across two has none", "[results]") {
  const two_machines pretence;
  const auto comm = borrow_world();
  const auto machine = spancl::split(comm, comm.rank() % 2, 0).value();
  spy::seen = {};
  ints everywhere(3000, 1 << comm.rank());
  ints here = everywhere;
  spancl::all_reduce(comm, everywhere, spancl::sum);
  CHECK(shared_mappings() == 0);
  spancl::all_reduce(machine, here, spancl::sum);
  CHECK(shared_mappings() == (machine.size() > 1 ? 1 : 0));
  const int all = (1 << comm.size()) - 1;
  CHECK(everywhere == ints(3000, all));
  CHECK(here == ints(3000, all & (0x55 << (comm.rank() % 2))));
}

TEST_CASE("other messages move while a rank waits in the window", "[results]") {
  const auto comm = borrow_world();
  ints one{1};
  spancl::all_reduce(comm, one, spancl::maximum);
  // Rank 1's synchronous send ends only when rank 0, which is in the all-reduce, has answered it.
  ints message(300'000, comm.rank());
  MPI_Request request = MPI_REQUEST_NULL;
  if (comm.rank() == 0) MPI_Irecv(message.data(), 300'000, MPI_INT, 1, 0, world(), &request);
  MPI_Barrier(world());
  if (comm.rank() == 1) MPI_Ssend(message.data(), 300'000, MPI_INT, 0, 0, world());
  spancl::all_reduce(comm, one, spancl::sum);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(one[0] == comm.size());
  if (comm.rank() == 0) CHECK(message.back() == 1);
}

// Hidden, because each of 2 ranks needs 5 GB.
TEST_CASE("counts and offsets past 2^31", "[.full-size]") {
  const two_machines no_window;
  const auto comm = borrow_world();
  REQUIRE(comm.size() == 2);
  constexpr std::size_t many = (std::size_t{1} << 31U) + 251;
  constexpr std::size_t few = 1000;
  using bytes = std::span<std::uint8_t>;
  std::vector<std::uint8_t> in(many + few);
  std::vector<std::uint8_t> out(many + few);
  // The period is a prime, so that a piece in the wrong place shows.
  const auto holds = [](bytes values, std::size_t start, std::size_t factor) {
    for (std::size_t at = 0; at < std::min<std::size_t>(251, values.size()); ++at) {
      if (values[at] != static_cast<std::uint8_t>((start + at) % 251 * factor)) return false;
    }
    return std::memcmp(values.data(), values.data() + 251, values.size() - 251) == 0;
  };
  std::iota(in.begin(), in.begin() + 251, 0);
  for (std::size_t filled = 251; filled < in.size(); filled *= 2) {
    std::memcpy(&in[filled], in.data(), std::min(filled, in.size() - filled));
  }
  const auto cleared = [&](std::size_t count) {
    std::memset(out.data(), 0, out.size());
    return bytes(out).first(count);
  };
  const spancl::layout blocks{many, few};
  const std::size_t start = blocks.offset(comm.rank());
  const bytes own = bytes(in).subspan(start, blocks.count(comm.rank()));

  spancl::all_gather_v(comm, own, cleared(out.size()), blocks);
  CHECK(holds(out, 0, 1));
  spancl::gather_v(comm, own, cleared(out.size()), blocks, 1);
  if (comm.rank() == 1) CHECK(holds(out, 0, 1));
  spancl::scatter_v(comm, in, cleared(own.size()), blocks, 1);
  CHECK(holds(bytes(out).first(own.size()), start, 1));
  spancl::reduce_scatter_v(comm, in, cleared(own.size()), blocks, spancl::sum);
  CHECK(holds(bytes(out).first(own.size()), start, 2));
  spancl::all_reduce(comm, in, cleared(out.size()), spancl::sum);
  CHECK(holds(out, 0, 2));

  // Rank 1 sends rank 0 the many, and itself a few that lie behind them.
  const spancl::layout sent = comm.rank() == 1 ? blocks : spancl::layout{few, few};
  const spancl::layout received = spancl::exchange_layout(comm, sent);
  spancl::all_to_all_v(comm, bytes(in).first(sent.total()), cleared(received.total()), sent,
                       received);
  CHECK(holds(bytes(out).first(few), comm.rank() == 0 ? 0 : few, 1));
  CHECK(holds(bytes(out).subspan(few, received.count(1)), start, 1));

  spy::machines = 1;
  const auto sharing = borrow_world();
  spancl::all_reduce(sharing, in, cleared(out.size()), spancl::sum);
  CHECK(holds(out, 0, 2));
}
