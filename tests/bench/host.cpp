// Times the host backend beside raw MPI and memcpy: mpirun -n 2 host [NAME...] [BYTES...]
// host_peers.py builds it against each MPI, and judges the figures.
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
using spancl::float16_bits;
using spancl::mpi::communicator;

constexpr std::size_t megabyte = 1'000'000;
constexpr double seconds_per_round = 0.0005;
constexpr double seconds_per_figure = 0.05;

/// The cases and sizes to time. No names means all.
struct choice {
  explicit choice(std::span<char*> words) {
    for (const char* word : words) {
      char* end = nullptr;
      const std::size_t bytes = std::strtoull(word, &end, 10);
      *end == '\0' ? sizes.push_back(bytes) : names.push_back(word);
    }
    // No powers of two, which suit some algorithms and caches too well.
    if (sizes.empty()) sizes = {24, 360, 4'800, 24'000, 180'000, 960'000, 4'800'000, 24'000'000};
  }

  std::vector<std::string_view> names;
  std::vector<std::size_t> sizes;
};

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

double seconds_per_call(const action& call, int calls, bool warms_up = true) {
  // Untimed, since it finds the caches as the other contender left them.
  if (warms_up) call();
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

bfloat16_bits narrow(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return {static_cast<std::uint16_t>((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U)};
}

#ifndef MPIX_BFLOAT16
float widen(bfloat16_bits value) { return std::bit_cast<float>(std::uint32_t{value.bits} << 16U); }

/// For an MPI without bfloat16, the op that a user would write.
void add_bfloat16(void* in, void* inout, int* count, MPI_Datatype* /*type*/) {
  const auto* terms = static_cast<const bfloat16_bits*>(in);
  auto* totals = static_cast<bfloat16_bits*>(inout);
  for (int at = 0; at < *count; ++at) totals[at] = narrow(widen(terms[at]) + widen(totals[at]));
}
#endif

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
  explicit benchmark(const choice& wanted)
      : wanted_(wanted.names), in_(room_for(wanted)), out_(room_for(wanted)) {
    if (rank_ != 0) return;
    std::printf("%-32s %9s %11s %11s %11s %9s\n", "case", "bytes", "spancl_us", "baseline_us",
                "memcpy_us", "speed_up");
  }

  [[nodiscard]] bool is_right() const { return is_right_; }

  void all_reduce_of_float(std::size_t bytes) {
    all_reduce("all_reduce", fill(bytes / sizeof(float)), MPI_FLOAT, MPI_SUM);
  }

  void all_reduce_of_bfloat16(std::size_t bytes) {
    const auto in = in_.first<bfloat16_bits>(bytes / sizeof(bfloat16_bits));
    int next = rank_;
    for (auto& value : in) value = narrow(static_cast<float>(1 + (next++ % 7)));
#ifdef MPIX_BFLOAT16
    all_reduce("all_reduce_bfloat16", in, MPIX_BFLOAT16, MPI_SUM);
#else
    MPI_Op add = MPI_OP_NULL;
    MPI_Op_create(add_bfloat16, 1, &add);
    all_reduce("all_reduce_bfloat16", in, MPI_UINT16_T, add);
    MPI_Op_free(&add);
#endif
    // The same bits are ordinary numbers as float16 and as float too.
    against_float<bfloat16_bits>("bfloat16_vs_float", bytes);
    against_float<float16_bits>("float16_vs_float", bytes);
  }

  void even_collectives(std::size_t bytes) {
    const std::size_t each = bytes / sizeof(float) / static_cast<std::size_t>(size_);
    const auto in = fill(each * static_cast<std::size_t>(size_));
    const auto out = out_.first(in.size());
    const int part = static_cast<int>(each);
    const float* from = in.data();
    float* to = out.data();
    const auto root_data = rank_ == 0 ? in : out;
    compare(
        "broadcast", bytes, [&] { spancl::broadcast(comm_, root_data, 0); },
        [&] { MPI_Bcast(root_data.data(), count(in), MPI_FLOAT, 0, world_); });
    compare(
        "reduce", bytes, [&] { spancl::reduce(comm_, in, out, spancl::sum, 0); },
        [&] { MPI_Reduce(from, to, count(in), MPI_FLOAT, MPI_SUM, 0, world_); });
    compare(
        "all_gather", bytes, [&] { spancl::all_gather(comm_, in.first(each), out); },
        [&] { MPI_Allgather(from, part, MPI_FLOAT, to, part, MPI_FLOAT, world_); });
    // The block is written first, as it would be in a program that gathers in place.
    const auto own = out.subspan(each * static_cast<std::size_t>(rank_), each);
    compare(
        "all_gather_in_place", bytes,
        [&] {
          std::copy_n(from, each, own.data());
          spancl::all_gather(comm_, own, out);
        },
        [&] {
          std::copy_n(from, each, own.data());
          MPI_Allgather(MPI_IN_PLACE, 0, MPI_FLOAT, to, part, MPI_FLOAT, world_);
        });
    compare(
        "reduce_scatter", bytes,
        [&] { spancl::reduce_scatter(comm_, in, out.first(each), spancl::sum); },
        [&] { MPI_Reduce_scatter_block(from, to, part, MPI_FLOAT, MPI_SUM, world_); });
    compare(
        "gather", bytes, [&] { spancl::gather(comm_, in.first(each), out, 0); },
        [&] { MPI_Gather(from, part, MPI_FLOAT, to, part, MPI_FLOAT, 0, world_); });
    compare(
        "scatter", bytes, [&] { spancl::scatter(comm_, in, out.first(each), 0); },
        [&] { MPI_Scatter(from, part, MPI_FLOAT, to, part, MPI_FLOAT, 0, world_); });
    compare(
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
    compare(
        "all_gather_v", bytes, [&] { spancl::all_gather_v(comm_, in.first(own), out, all.blocks); },
        [&] { MPI_Allgatherv(from, mine, MPI_FLOAT, to, sizes, places, MPI_FLOAT, world_); });
    compare(
        "reduce_scatter_v", bytes,
        [&] { spancl::reduce_scatter_v(comm_, in, out.first(own), all.blocks, spancl::sum); },
        [&] { MPI_Reduce_scatter(from, to, sizes, MPI_FLOAT, MPI_SUM, world_); });
    compare(
        "gather_v", bytes, [&] { spancl::gather_v(comm_, in.first(own), out, all.blocks, 0); },
        [&] { MPI_Gatherv(from, mine, MPI_FLOAT, to, sizes, places, MPI_FLOAT, 0, world_); });
    compare(
        "scatter_v", bytes, [&] { spancl::scatter_v(comm_, in, out.first(own), all.blocks, 0); },
        [&] { MPI_Scatterv(from, sizes, places, MPI_FLOAT, to, mine, MPI_FLOAT, 0, world_); });
    const std::size_t total = pairs.blocks.total();
    compare(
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

  /// Four experts on each rank, of which the odd ones get three times the rows.
  void experts(std::size_t bytes) {
    constexpr int local = 4;
    const int unit = static_cast<int>(bytes / sizeof(float)) / (2 * local * size_);
    if (unit == 0) return;
    std::vector<int> counts;
    std::vector<int> arriving;
    for (int at = 0; at < local * size_; ++at) {
      counts.push_back(at % 2 == 0 ? unit : 3 * unit);
      arriving.push_back(at / size_ % 2 == 0 ? unit : 3 * unit);
    }
    const shares sent(counts);
    const shares received(arriving);
    const spancl::routing plan = spancl::exchange_routing(comm_, counts);
    const auto in = fill(sent.blocks.total());
    const auto out = out_.first(in.size());
    // One message for each expert and peer, so that no row has to be sorted again.
    const auto by_mpi = [&](bool is_dispatch) {
      requests_.clear();
      for (int at = 0; at < local * size_; ++at) {
        const int peer = at % size_;
        const int number = (peer * local) + (at / size_);
        const auto theirs = static_cast<std::size_t>(number);
        const int token = sent.offsets[theirs];
        const int expert = received.offsets[static_cast<std::size_t>(at)];
        MPI_Irecv(out.data() + (is_dispatch ? expert : token), counts[theirs], MPI_FLOAT, peer, 0,
                  world_, &requests_.emplace_back());
        MPI_Isend(in.data() + (is_dispatch ? token : expert), counts[theirs], MPI_FLOAT, peer, 0,
                  world_, &requests_.emplace_back());
      }
      wait_for_all();
    };
    compare(
        "dispatch", bytes, [&] { spancl::dispatch(comm_, in, out, plan); }, [&] { by_mpi(true); });
    compare(
        "combine", bytes, [&] { spancl::combine(comm_, in, out, plan); }, [&] { by_mpi(false); });
  }

  /// The calls that take host values. Each leaves its answer in the output, to be compared.
  void blocking_forms() {
    const float own = fill(1)[0];
    float& answer = out_.first(1)[0];
    compare("barrier", 0, [&] { spancl::barrier(comm_); }, [&] { MPI_Barrier(world_); });
    compare(
        "all_reduce_value", sizeof own,
        [&] { answer = spancl::all_reduce_value(comm_, own, spancl::sum); },
        [&] { MPI_Allreduce(&own, &answer, 1, MPI_FLOAT, MPI_SUM, world_); });
    compare(
        "broadcast_value", sizeof own, [&] { answer = spancl::broadcast_value(comm_, own, 0); },
        [&] {
          answer = own;
          MPI_Bcast(&answer, 1, MPI_FLOAT, 0, world_);
        });
    const auto ranks = static_cast<std::size_t>(size_);
    compare(
        "all_gather_value", sizeof own,
        [&] { answer = spancl::all_gather_value(comm_, own).back(); },
        [&] {
          std::vector<float> all(ranks);
          MPI_Allgather(&own, 1, MPI_FLOAT, all.data(), 1, MPI_FLOAT, world_);
          answer = all.back();
        });
    const int rows = 100 + rank_;
    compare(
        "exchange_layout", sizeof rows,
        [&] { answer = static_cast<float>(spancl::exchange_layout(comm_, rows).total()); },
        [&] {
          std::vector<int> counts(ranks);
          std::vector<int> ends(ranks);
          MPI_Allgather(&rows, 1, MPI_INT, counts.data(), 1, MPI_INT, world_);
          std::inclusive_scan(counts.begin(), counts.end(), ends.begin());
          answer = static_cast<float>(ends.back());
        });
  }

  /// A thousand gradients that lie apart, in place, against a call of MPI's for each.
  void fused_lists(std::size_t bytes) {
    constexpr std::size_t gradients = 1000;
    const std::size_t pitch = bytes / sizeof(float) / gradients;
    if (pitch < 2) return;
    const auto all = out_.first(fill(pitch * gradients).size());
    std::vector<std::span<float>> list;
    for (std::size_t at = 0; at < all.size(); at += pitch)
      list.push_back(all.subspan(at, pitch - 1));
    compare(
        "all_reduce_fused", bytes,
        [&] { spancl::all_reduce(comm_, spancl::fused(list), spancl::sum); },
        [&] {
          for (const auto one : list)
            MPI_Allreduce(MPI_IN_PLACE, one.data(), count(one), MPI_FLOAT, MPI_SUM, world_);
        });
    compare(
        "broadcast_fused", bytes, [&] { spancl::broadcast(comm_, spancl::fused(list), 0); },
        [&] {
          for (const auto one : list) MPI_Bcast(one.data(), count(one), MPI_FLOAT, 0, world_);
        });
  }

  /// One batch of many messages of 24 bytes, around the ring.
  void many_transfers(std::size_t bytes) {
    constexpr std::size_t each = 6;
    if (bytes > megabyte) return;
    const auto in = fill(bytes / sizeof(float) / each * each);
    const auto out = out_.first(in.size());
    const int next = (rank_ + 1) % size_;
    const int last = (rank_ + size_ - 1) % size_;
    compare(
        "grouped_transfers", bytes,
        [&] {
          spancl::grouped(comm_, [&] {
            for (std::size_t at = 0; at < in.size(); at += each) {
              spancl::recv(comm_, out.subspan(at, each), last);
              spancl::send(comm_, in.subspan(at, each), next);
            }
          });
        },
        [&] {
          requests_.clear();
          for (std::size_t at = 0; at < in.size(); at += each) {
            MPI_Irecv(&out[at], each, MPI_FLOAT, last, 0, world_, &requests_.emplace_back());
            MPI_Isend(&in[at], each, MPI_FLOAT, next, 0, world_, &requests_.emplace_back());
          }
          wait_for_all();
        });
  }

  /// Around the ring, and there and back between ranks 0 and 1.
  void send_and_recv(std::size_t bytes) {
    const auto in = fill(bytes / sizeof(float));
    const auto out = out_.first(in.size());
    const int peer = 1 - rank_;
    const auto round_trip = [&](auto send, auto recv) {
      if (rank_ == 0) send();
      if (rank_ <= 1) recv();
      if (rank_ == 1) send();
    };
    const int next = (rank_ + 1) % size_;
    const int last = (rank_ + size_ - 1) % size_;
    compare(
        "send_recv", bytes, [&] { spancl::send_recv(comm_, in, out, next, last); },
        [&] {
          MPI_Sendrecv(in.data(), count(in), MPI_FLOAT, next, 0, out.data(), count(in), MPI_FLOAT,
                       last, 0, world_, MPI_STATUS_IGNORE);
        });
    compare(
        "ping_pong", bytes,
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
  /// An odd number of uneven shares can exceed the nominal size.
  static std::size_t room_for(const choice& wanted) {
    return ((std::ranges::max(wanted.sizes) / 4096) + 1) * 2 * 4096;
  }

  template <class T>
  static int count(std::span<T> values) {
    return static_cast<int>(values.size());
  }

  void wait_for_all() {
    MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
  }

  /// Small whole numbers, whose sums are exact in any order.
  [[nodiscard]] std::span<float> fill(std::size_t count) const {
    int next = rank_;
    for (float& value : in_.first(count)) value = static_cast<float>(next++ % 1021);
    return in_.first(count);
  }

  /// In place, each call adds up the totals of the last, which soon reach infinity.
  template <class T>
  void all_reduce(const std::string& name, std::span<T> in, MPI_Datatype type, MPI_Op op) {
    const auto out = out_.first<T>(in.size());
    compare(
        name, in.size_bytes(), [&] { spancl::all_reduce(comm_, in, out, spancl::sum); },
        [&] { MPI_Allreduce(in.data(), out.data(), count(in), type, op, world_); });
    compare(
        name + "_in_place", in.size_bytes(), [&] { spancl::all_reduce(comm_, out, spancl::sum); },
        [&] { MPI_Allreduce(MPI_IN_PLACE, out.data(), count(in), type, op, world_); });
  }

  /// The baseline is spancl's own all-reduce of as many bytes of float.
  template <class T>
  void against_float(const std::string& name, std::size_t bytes) {
    const auto sum = [&]<class Element>(const pages& from, Element) -> action {
      return [this, in = from.first<Element>(bytes / sizeof(Element))] {
        spancl::all_reduce(comm_, in, out_.first<Element>(in.size()), spancl::sum);
      };
    };
    if (is_wanted(name)) time(name, bytes, sum(in_, T{}), sum(in_, 0.0F));
  }

  [[nodiscard]] bool is_wanted(std::string_view name) const {
    return wanted_.empty() || std::find(wanted_.begin(), wanted_.end(), name) != wanted_.end();
  }

  /// The output starts as a copy of the input, for the calls that work in place.
  [[nodiscard]] std::vector<char> output_of(const action& call, std::size_t bytes) const {
    const auto out = out_.first<char>(bytes);
    std::memcpy(out.data(), in_.first(0).data(), bytes);
    call();
    return {out.begin(), out.end()};
  }

  void compare(const std::string& name, std::size_t bytes, const action& ours, const action& raw) {
    if (!is_wanted(name)) return;
    const std::vector<char> expected = output_of(raw, bytes);
    if (output_of(ours, bytes) != expected) {
      std::fprintf(stderr, "%s of %zu bytes is wrong on rank %d\n", name.c_str(), bytes, rank_);
      is_right_ = false;
    }
    time(name, bytes, ours, raw);
  }

  void time(const std::string& name, std::size_t bytes, const action& ours,
            const action& baseline) const {
    const action copy = [&] { std::memcpy(out_.first(0).data(), in_.first(0).data(), bytes); };
    const bool fits_cache = bytes <= 16 * megabyte;
    const double once = seconds_per_call(baseline, bytes < megabyte / 10 ? 20 : 1, fits_cache);
    const int calls = 1 + static_cast<int>(seconds_per_round / once);
    const int rounds = std::clamp(static_cast<int>(seconds_per_figure / (2 * once)), 5, 25);
    const auto turn = [&](const action& call) { return seconds_per_call(call, calls, fits_cache); };
    std::vector<double> our_times;
    std::vector<double> baseline_times;
    std::vector<double> ratios;
    for (int round = 0; round < rounds; ++round) {
      if (round % 2 == 0) our_times.push_back(turn(ours));
      baseline_times.push_back(turn(baseline));
      if (round % 2 != 0) our_times.push_back(turn(ours));
      ratios.push_back(baseline_times.back() / our_times.back());
    }
    const double copy_time = median({turn(copy), turn(copy), turn(copy)});

    if (rank_ != 0) return;
    std::printf("%-32s %9zu %11.3f %11.3f %11.3f %9.3f\n", name.c_str(), bytes,
                median(our_times) * 1e6, median(baseline_times) * 1e6, copy_time * 1e6,
                median(ratios));
    std::fflush(stdout);
  }

  std::vector<std::string_view> wanted_;
  MPI_Comm world_ = MPI_COMM_WORLD;
  communicator comm_ = spancl::mpi::borrow(world_);
  int rank_ = comm_.rank();
  int size_ = comm_.size();
  pages in_;
  pages out_;
  std::vector<MPI_Request> requests_;
  bool is_right_ = true;
};

bool run(const choice& wanted) {
  benchmark bench(wanted);
  bench.blocking_forms();
  for (const auto step :
       {&benchmark::all_reduce_of_float, &benchmark::all_reduce_of_bfloat16,
        &benchmark::even_collectives, &benchmark::uneven_collectives, &benchmark::experts,
        &benchmark::fused_lists, &benchmark::send_and_recv, &benchmark::many_transfers}) {
    for (const std::size_t bytes : wanted.sizes) (bench.*step)(bytes);
  }
  return bench.is_right();
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size < 2) std::fprintf(stderr, "start this with mpirun and at least 2 ranks\n");
  const bool is_right = size >= 2 && run(choice({argv + 1, argv + argc}));
  MPI_Finalize();
  return is_right ? 0 : 1;
}
