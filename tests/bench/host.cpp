// Times the host backend beside raw MPI and memcpy: mpirun -n 2 host [NAME...]
//
// The contenders take turns in short rounds, so that a change in the machine's load meets them all.
// A time is the median over the rounds of the slowest rank's mean; a ratio is the median of the
// rounds' ratios. The exit status says only whether the results were right.

#include <spancl/mpi.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace {

using action = std::function<void()>;
using spancl::bfloat16_bits;
using spancl::mpi::communicator;

constexpr std::size_t kibibyte = 1024;
constexpr std::size_t largest = 64 * kibibyte * kibibyte;
constexpr double seconds_per_round = 0.001;
constexpr double seconds_per_figure = 1;

/// Page-aligned, since the alignment of a std::vector changes copy speeds from run to run.
class pages {
 public:
  explicit pages(std::size_t bytes) : data_(std::aligned_alloc(4096, bytes), &std::free) {
    std::memset(data_.get(), 0, bytes);
  }

  template <class T = float>
  [[nodiscard]] std::span<T> first(std::size_t count) const {
    return {static_cast<T*>(data_.get()), count};
  }

 private:
  std::unique_ptr<void, void (*)(void*)> data_;
};

double seconds_per_call(const action& call, int calls) {
  call();  // untimed, since it finds the caches as the other contender left them
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (int done = 0; done < calls; ++done) call();
  double each = (MPI_Wtime() - start) / calls;
  MPI_Allreduce(MPI_IN_PLACE, &each, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return each;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

std::string size_name(std::size_t bytes) {
  const bool is_large = bytes >= kibibyte * kibibyte;
  return std::to_string(bytes / kibibyte / (is_large ? kibibyte : 1)) +
         (is_large ? " MiB" : " KiB");
}

float widen(bfloat16_bits value) { return std::bit_cast<float>(std::uint32_t{value.bits} << 16U); }

bfloat16_bits narrow(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return {static_cast<std::uint16_t>((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U)};
}

/// MPI has no bfloat16, so its baseline is the op that a user would write.
void add_bfloat16(void* in, void* inout, int* count, MPI_Datatype* /*type*/) {
  const auto* terms = static_cast<const bfloat16_bits*>(in);
  auto* totals = static_cast<bfloat16_bits*>(inout);
  for (int at = 0; at < *count; ++at) totals[at] = narrow(widen(terms[at]) + widen(totals[at]));
}

/// A layout, and the same as MPI's counts and displacements.
struct shares {
  explicit shares(const std::vector<int>& given) : blocks(given), counts(given), offsets(given) {
    std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(), 0);
  }

  spancl::layout blocks;
  std::vector<int> counts;
  std::vector<int> offsets;
};

class benchmark {
 public:
  explicit benchmark(std::vector<std::string_view> wanted) : wanted_(std::move(wanted)) {
    if (rank_ != 0) return;
    std::printf("%d ranks; the size is that of a rank's larger buffer\n\n", size_);
    std::printf("%-20s %8s %11s %11s %11s %9s  %s\n", "collective", "size", "spancl us", "MPI us",
                "memcpy us", "speed-up", "target");
  }

  [[nodiscard]] bool is_right() const { return is_right_; }

  void all_reduce_of_float(std::size_t bytes) {
    const auto in = fill(bytes / sizeof(float));
    const auto out = out_.first(in.size());
    compare(
        "all_reduce", bytes, 1.5, [&] { spancl::all_reduce(comm_, in, out, spancl::sum); },
        [&] { MPI_Allreduce(in.data(), out.data(), count(in), MPI_FLOAT, MPI_SUM, world_); });
  }

  void all_reduce_of_bfloat16(std::size_t bytes) {
    const auto in = in_.first<bfloat16_bits>(bytes / sizeof(bfloat16_bits));
    const auto out = out_.first<bfloat16_bits>(in.size());
    int next = rank_;
    for (auto& value : in) value = narrow(static_cast<float>(next++ % 7));
    MPI_Op add = MPI_OP_NULL;
    MPI_Op_create(add_bfloat16, 1, &add);
    compare(
        "all_reduce_bfloat16", bytes, 0, [&] { spancl::all_reduce(comm_, in, out, spancl::sum); },
        [&] { MPI_Allreduce(in.data(), out.data(), count(in), MPI_UINT16_T, add, world_); });
    MPI_Op_free(&add);
  }

  void even_collectives(std::size_t bytes) {
    const std::size_t each = bytes / sizeof(float) / static_cast<std::size_t>(size_);
    const auto in = fill(each * static_cast<std::size_t>(size_));
    const auto out = out_.first(in.size());
    const int part = static_cast<int>(each);
    const float* from = in.data();
    float* to = out.data();
    const auto root_data = rank_ == 0 ? in : out;
    within(
        "broadcast", bytes, [&] { spancl::broadcast(comm_, root_data, 0); },
        [&] { MPI_Bcast(root_data.data(), count(in), MPI_FLOAT, 0, world_); });
    within(
        "reduce", bytes, [&] { spancl::reduce(comm_, in, out, spancl::sum, 0); },
        [&] { MPI_Reduce(from, to, count(in), MPI_FLOAT, MPI_SUM, 0, world_); });
    within(
        "all_gather", bytes, [&] { spancl::all_gather(comm_, in.first(each), out); },
        [&] { MPI_Allgather(from, part, MPI_FLOAT, to, part, MPI_FLOAT, world_); });
    // The block is written first, as it would be in a program that gathers in place.
    const auto own = out.subspan(each * static_cast<std::size_t>(rank_), each);
    within(
        "all_gather_in_place", bytes,
        [&] {
          std::copy_n(from, each, own.data());
          spancl::all_gather(comm_, own, out);
        },
        [&] {
          std::copy_n(from, each, own.data());
          MPI_Allgather(MPI_IN_PLACE, 0, MPI_FLOAT, to, part, MPI_FLOAT, world_);
        });
    within(
        "reduce_scatter", bytes,
        [&] { spancl::reduce_scatter(comm_, in, out.first(each), spancl::sum); },
        [&] { MPI_Reduce_scatter_block(from, to, part, MPI_FLOAT, MPI_SUM, world_); });
    within(
        "gather", bytes, [&] { spancl::gather(comm_, in.first(each), out, 0); },
        [&] { MPI_Gather(from, part, MPI_FLOAT, to, part, MPI_FLOAT, 0, world_); });
    within(
        "scatter", bytes, [&] { spancl::scatter(comm_, in, out.first(each), 0); },
        [&] { MPI_Scatter(from, part, MPI_FLOAT, to, part, MPI_FLOAT, 0, world_); });
    within(
        "all_to_all", bytes, [&] { spancl::all_to_all(comm_, in, out); },
        [&] { MPI_Alltoall(from, part, MPI_FLOAT, to, part, MPI_FLOAT, world_); });
  }

  /// Odd ranks have three times the elements of even ones.
  void uneven_collectives(std::size_t bytes) {
    const int unit = static_cast<int>(bytes / sizeof(float)) / (2 * size_);
    std::vector<int> counts(static_cast<std::size_t>(size_));
    for (std::size_t rank = 0; rank < counts.size(); ++rank) {
      counts[rank] = rank % 2 == 0 ? unit : 3 * unit;
    }
    const shares all(counts);
    if (rank_ % 2 != 0)
      std::transform(counts.begin(), counts.end(), counts.begin(),
                     [&](int given) { return (4 * unit) - given; });
    const shares pairs(counts);
    const auto in = fill(bytes / sizeof(float)).first(all.blocks.total());
    const auto out = out_.first(in.size());
    const std::size_t own = all.blocks.count(rank_);
    const int mine = static_cast<int>(own);
    const float* from = in.data();
    float* to = out.data();
    const int* sizes = all.counts.data();
    const int* places = all.offsets.data();
    within(
        "all_gather_v", bytes, [&] { spancl::all_gather_v(comm_, in.first(own), out, all.blocks); },
        [&] { MPI_Allgatherv(from, mine, MPI_FLOAT, to, sizes, places, MPI_FLOAT, world_); });
    within(
        "reduce_scatter_v", bytes,
        [&] { spancl::reduce_scatter_v(comm_, in, out.first(own), all.blocks, spancl::sum); },
        [&] { MPI_Reduce_scatter(from, to, sizes, MPI_FLOAT, MPI_SUM, world_); });
    within(
        "gather_v", bytes, [&] { spancl::gather_v(comm_, in.first(own), out, all.blocks, 0); },
        [&] { MPI_Gatherv(from, mine, MPI_FLOAT, to, sizes, places, MPI_FLOAT, 0, world_); });
    within(
        "scatter_v", bytes, [&] { spancl::scatter_v(comm_, in, out.first(own), all.blocks, 0); },
        [&] { MPI_Scatterv(from, sizes, places, MPI_FLOAT, to, mine, MPI_FLOAT, 0, world_); });
    const std::size_t total = pairs.blocks.total();
    within(
        "all_to_all_v", bytes,
        [&] {
          spancl::all_to_all_v(comm_, in_.first(total), out_.first(total), pairs.blocks,
                               pairs.blocks);
        },
        [&] {
          MPI_Alltoallv(from, pairs.counts.data(), pairs.offsets.data(), MPI_FLOAT, to,
                        pairs.counts.data(), pairs.offsets.data(), MPI_FLOAT, world_);
        });
  }

  /// There and back between ranks 0 and 1.
  void send_and_recv(std::size_t bytes) {
    const auto in = fill(bytes / sizeof(float));
    const auto out = out_.first(in.size());
    const int peer = 1 - rank_;
    const auto round_trip = [&](auto send, auto recv) {
      if (rank_ == 0) send();
      if (rank_ <= 1) recv();
      if (rank_ == 1) send();
    };
    within(
        "send_recv", bytes,
        [&] {
          round_trip([&] { spancl::send(comm_, in, peer); },
                     [&] { spancl::recv(comm_, out, peer); });
        },
        [&] {
          round_trip([&] { MPI_Send(in.data(), count(in), MPI_FLOAT, peer, 0, world_); },
                     [&] {
                       MPI_Recv(out.data(), count(in), MPI_FLOAT, peer, 0, world_,
                                MPI_STATUS_IGNORE);
                     });
        });
  }

 private:
  template <class T>
  static int count(std::span<T> values) {
    return static_cast<int>(values.size());
  }

  /// Small whole numbers, whose sums are exact in any order.
  [[nodiscard]] std::span<float> fill(std::size_t count) const {
    int next = rank_;
    for (float& value : in_.first(count)) value = static_cast<float>(next++ % 1021);
    return in_.first(count);
  }

  void within(const char* name, std::size_t bytes, const action& ours, const action& raw) {
    compare(name, bytes, 1 / 1.05, ours, raw);
  }

  [[nodiscard]] std::vector<char> output_of(const action& call, std::size_t bytes) const {
    const auto out = out_.first<char>(bytes);
    std::fill(out.begin(), out.end(), 0);
    call();
    return {out.begin(), out.end()};
  }

  /// `target` is the least speed-up that is good enough, or 0.
  void compare(const char* name, std::size_t bytes, double target, const action& ours,
               const action& raw) {
    if (!wanted_.empty() && std::find(wanted_.begin(), wanted_.end(), name) == wanted_.end())
      return;
    const std::vector<char> expected = output_of(raw, bytes);
    const bool agrees =
        spancl::all_reduce_value(comm_, output_of(ours, bytes) == expected, spancl::logical_and);
    is_right_ = is_right_ && agrees;

    const action copy = [&] { std::memcpy(out_.first(0).data(), in_.first(0).data(), bytes); };
    const double once = seconds_per_call(raw, 3);
    const int calls = 1 + static_cast<int>(seconds_per_round / once);
    const int rounds = std::clamp(static_cast<int>(seconds_per_figure / (2 * once)), 7, 61);
    std::vector<double> our_times;
    std::vector<double> raw_times;
    std::vector<double> ratios;
    for (int round = 0; round < rounds; ++round) {
      if (round % 2 == 0) our_times.push_back(seconds_per_call(ours, calls));
      raw_times.push_back(seconds_per_call(raw, calls));
      if (round % 2 != 0) our_times.push_back(seconds_per_call(ours, calls));
      ratios.push_back(raw_times.back() / our_times.back());
    }
    std::vector<double> copy_times(5);
    for (double& time : copy_times) time = seconds_per_call(copy, calls);

    if (rank_ != 0) return;
    const double ratio = median(ratios);
    std::printf("%-20s %8s %11.2f %11.2f %11.2f %9.2f", name, size_name(bytes).c_str(),
                median(our_times) * 1e6, median(raw_times) * 1e6, median(copy_times) * 1e6, ratio);
    if (target > 0) std::printf("  %.2f %s", target, ratio >= target ? "met" : "MISSED");
    std::printf("%s\n", agrees ? "" : "  WRONG RESULT");
    std::fflush(stdout);
  }

  std::vector<std::string_view> wanted_;
  MPI_Comm world_ = MPI_COMM_WORLD;
  communicator comm_ = spancl::mpi::borrow(world_);
  int rank_ = comm_.rank();
  int size_ = comm_.size();
  pages in_{2 * largest};  // an odd number of uneven shares can exceed the nominal size
  pages out_{2 * largest};
  bool is_right_ = true;
};

bool run(std::vector<std::string_view> wanted) {
  benchmark bench(std::move(wanted));
  const auto sweep = [&](void (benchmark::*step)(std::size_t), std::size_t factor) {
    for (std::size_t bytes = 4 * kibibyte; bytes <= largest; bytes *= factor) (bench.*step)(bytes);
  };
  sweep(&benchmark::all_reduce_of_float, 2);
  sweep(&benchmark::all_reduce_of_bfloat16, 4);
  sweep(&benchmark::even_collectives, 4);
  sweep(&benchmark::uneven_collectives, 4);
  sweep(&benchmark::send_and_recv, 4);
  return bench.is_right();
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size < 2) std::fprintf(stderr, "start this with mpirun and at least 2 ranks\n");
  const bool is_right = size >= 2 && run({argv + 1, argv + argc});
  MPI_Finalize();
  return is_right ? 0 : 1;
}
