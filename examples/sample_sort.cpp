// A distributed sample sort on the host backend. It needs MPI, but no CUDA.
//
// Each rank starts with its own number of random keys. Afterwards every rank's keys are sorted, and
// none is larger than a key of the next rank.

#include <spancl/mpi.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <random>
#include <vector>

namespace {

using key = std::uint64_t;
using spancl::mpi::communicator;

/// The keys that divide everyone's keys into about equal shares, one fewer than there are ranks.
std::vector<key> choose_splitters(const communicator& comm, const std::vector<key>& sorted) {
  constexpr std::size_t keys_per_sample = 100;
  std::vector<key> mine;
  for (std::size_t at = 0; at < sorted.size(); at += keys_per_sample) mine.push_back(sorted[at]);

  auto samples = spancl::all_gather_v(comm, mine).data;
  std::sort(samples.begin(), samples.end());
  const auto ranks = static_cast<std::size_t>(comm.size());
  std::vector<key> splitters(ranks - 1);
  for (std::size_t share = 1; share < ranks && !samples.empty(); ++share) {
    splitters[share - 1] = samples[share * samples.size() / ranks];
  }
  return splitters;
}

std::vector<key> sample_sort(const communicator& comm, std::vector<key> keys) {
  std::sort(keys.begin(), keys.end());

  std::vector<std::ptrdiff_t> counts;
  auto start = keys.begin();
  for (const key splitter : choose_splitters(comm, keys)) {
    const auto end = std::lower_bound(start, keys.end(), splitter);
    counts.push_back(end - start);
    start = end;
  }
  counts.push_back(keys.end() - start);

  const auto [sent, received] = spancl::exchange_counts(comm, counts);
  std::vector<key> share(received.total());
  spancl::all_to_all_v(comm, keys, share, sent, received);
  std::sort(share.begin(), share.end());
  return share;
}

/// Rank 1 has no keys at all, and the others' keys are skewed towards 0.
std::vector<key> make_keys(int rank) {
  std::mt19937_64 random(static_cast<unsigned>(rank));
  std::vector<key> keys(rank == 1 ? 0 : 10'000 + (3'000 * static_cast<std::size_t>(rank % 8)));
  for (key& one : keys) one = random() >> (random() % 32);
  return keys;
}

/// Sorts, and compares this rank's share with a sort of all keys in one place.
bool run(const communicator& comm) {
  const std::vector<key> keys = make_keys(comm.rank());
  const std::vector<key> share = sample_sort(comm, keys);

  auto [all, before] = spancl::all_gather_v(comm, keys);
  std::sort(all.begin(), all.end());
  const spancl::layout after = spancl::exchange_layout(comm, share.size());
  const bool is_right_here =
      after.total() == all.size() &&
      std::equal(share.begin(), share.end(), all.data() + after.offset(comm.rank()));
  const bool is_right = spancl::all_reduce_value(comm, is_right_here, spancl::logical_and);

  if (comm.rank() == 0) {
    std::printf("rank  keys before  keys after\n");
    for (int rank = 0; rank < comm.size(); ++rank) {
      std::printf("%4d  %11zu  %10zu\n", rank, before.count(rank), after.count(rank));
    }
    std::printf("%zu keys are %s\n", all.size(), is_right ? "sorted" : "NOT sorted");
  }
  return is_right;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  bool is_right = false;
  try {
    is_right = run(spancl::mpi::borrow(MPI_COMM_WORLD));
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
  return is_right ? 0 : 1;
}
