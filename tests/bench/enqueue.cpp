// What the host spends on a call of real NCCL, and on the same call through spancl:
//
//   ./dev launch -n RANKS enqueue [SECONDS_PER_TABLE]
//
// An enqueue does not wait for the GPU, so its time is real even where ranks share one. The
// contenders take turns on one NCCL handle and one stream. Every result is checked. On the
// simulator no times are printed. enqueue_torch.py makes the same calls through PyTorch.

#include "sweep_cases.hpp"

#include <spancl/spancl.hpp>

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <functional>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

using bench::check;

constexpr std::size_t elements = 1024;
// The first calls after a wait find cold caches, and have to wake NCCL's proxy thread.
constexpr int untimed_calls = 4;
// Far fewer than fill CUDA's launch queue or NCCL's queues, in which the host would spin.
constexpr int timed_calls = 16;
constexpr std::size_t fewest_turns = 3;

struct contender {
  const char* name;
  std::function<void()> call;
  // Microseconds per call in each turn, as the mean of the ranks.
  std::vector<double> cpu = {};
  std::vector<double> elapsed = {};
};

struct session {
  spancl::communicator_ref comm;
  bool is_timed;
  double seconds_per_table;
};

double microseconds(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return (static_cast<double>(now.tv_sec) * 1e6) + (static_cast<double>(now.tv_nsec) / 1e3);
}

/// It starts and ends with an idle stream, since taking the mean waits for it.
void take_turn(spancl::communicator_ref comm, contender& who) {
  for (int made = 0; made < untimed_calls; ++made) who.call();
  // Reading the CPU clock is a system call, so it stays outside the other clock's span.
  const double cpu_before = microseconds(CLOCK_THREAD_CPUTIME_ID);
  const double before = microseconds(CLOCK_MONOTONIC);
  for (int made = 0; made < timed_calls; ++made) who.call();
  const double elapsed = microseconds(CLOCK_MONOTONIC) - before;
  const double cpu = microseconds(CLOCK_THREAD_CPUTIME_ID) - cpu_before;
  const int calls = timed_calls * comm.size();
  who.cpu.push_back(spancl::all_reduce_value(comm, cpu, spancl::sum) / calls);
  who.elapsed.push_back(spancl::all_reduce_value(comm, elapsed, spancl::sum) / calls);
}

void take_turns(const session& run, std::vector<contender>& contenders) {
  const double end = microseconds(CLOCK_MONOTONIC) + (run.seconds_per_table * 1e6);
  for (std::size_t turn = 0;; ++turn) {
    const int has_time = microseconds(CLOCK_MONOTONIC) < end ? 1 : 0;
    const bool all_have_time = spancl::all_reduce_value(run.comm, has_time, spancl::minimum) != 0;
    if (turn >= fewest_turns && !all_have_time) return;
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      take_turn(run.comm, contenders[(turn + i) % contenders.size()]);  // each goes first in turn
    }
  }
}

double quartile(std::vector<double> values, std::size_t which) {
  std::sort(values.begin(), values.end());
  return values[(((values.size() - 1) * which) + 2) / 4];
}

/// The median time, and the quartiles of its ratio to the baseline's in the same turn.
void print_times(const std::vector<double>& times, const std::vector<double>& baseline) {
  // In some sandboxes a thread's CPU clock advances only every 10 ms.
  if (std::count(baseline.begin(), baseline.end(), 0.0) != 0) {
    std::printf(" | %-33s", "the clock is too coarse");
    return;
  }
  std::vector<double> ratios(times.size());
  std::transform(times.begin(), times.end(), baseline.begin(), ratios.begin(), std::divides<>());
  std::printf(" | %9.2f %7.3f %6.3f to %5.3f", quartile(times, 2), quartile(ratios, 2),
              quartile(ratios, 1), quartile(ratios, 3));
}

/// The first contender is the baseline.
void print_table(const session& run, const char* title, const std::vector<contender>& contenders) {
  if (run.comm.rank() != 0) return;
  const contender& baseline = contenders.front();
  std::printf("\n# %s; %zu turns of %d calls\n", title, baseline.cpu.size(), timed_calls);
  if (!run.is_timed) return;
  std::printf("# %-26s", "");
  for (const char* clock : {"CPU (us)", "wall (us)"}) {
    std::printf(" | %9s %7s %15s", clock, "ratio", "its quartiles");
  }
  for (const contender& each : contenders) {
    std::printf("\n  %-26s", each.name);
    print_times(each.cpu, baseline.cpu);
    print_times(each.elapsed, baseline.elapsed);
  }
  std::printf("\n");
  std::fflush(stdout);
}

/// `make` gives the case for a communicator. Returns this rank's wrong elements.
std::size_t time_enqueues(const session& run, spancl::communicator_ref watched, const char* title,
                          const std::function<bench::sweep_case(spancl::communicator_ref)>& make) {
  bench::sweep_case subject = make(run.comm);
  const bench::style with_completion = make(watched).typed;
  std::vector<contender> contenders{
      {"raw NCCL", [&] { subject.raw(subject.in, subject.out); }},
      {"spancl", [&] { subject.typed(subject.in, subject.out); }},
      {"spancl, watch::completion", [&] { with_completion(subject.in, subject.out); }}};

  std::size_t wrong = 0;
  for (const contender& each : contenders) {  // this also makes NCCL connect
    subject.out.copy_from(run.comm, std::vector<float>(subject.out.size(), -1.0F));
    each.call();
    run.comm.synchronize();
    wrong += subject.count_wrong();
  }
  take_turns(run, contenders);
  print_table(run, title, contenders);
  return wrong + subject.count_wrong();
}

/// The usual way to learn every rank's count, at its fastest: on pinned memory that is kept.
class raw_exchange {
 public:
  explicit raw_exchange(spancl::communicator_ref comm)
      : handle_(comm.native_handle()),
        stream_(comm.stream()),
        rank_(static_cast<std::size_t>(comm.rank())),
        device_(comm.size()) {
    void* pinned = nullptr;
    check(cudaMallocHost(&pinned, device_.size() * sizeof(std::size_t)));
    host_.reset(static_cast<std::size_t*>(pinned));
  }

  /// Where each rank's block ends.
  std::vector<std::size_t> operator()(std::size_t my_count) {
    std::size_t* const counts = host_.get();
    std::size_t* const mine = device_.data() + rank_;
    counts[rank_] = my_count;
    check(cudaMemcpyAsync(mine, counts + rank_, sizeof my_count, cudaMemcpyHostToDevice, stream_));
    check(ncclAllGather(mine, device_.data(), 1, ncclUint64, handle_, stream_));
    check(cudaMemcpyAsync(counts, device_.data(), device_.size() * sizeof my_count,
                          cudaMemcpyDeviceToHost, stream_));
    check(cudaStreamSynchronize(stream_));
    std::vector<std::size_t> ends(device_.size());
    std::partial_sum(counts, counts + ends.size(), ends.begin());
    return ends;
  }

 private:
  ncclComm_t handle_;
  cudaStream_t stream_;
  std::size_t rank_;
  spancl::device_buffer<std::size_t> device_;
  std::unique_ptr<std::size_t, cudaError_t (*)(void*)> host_{nullptr, cudaFreeHost};
};

/// Returns how many of this rank's exchanges gave a wrong total.
std::size_t time_exchanges(const session& run) {
  const auto rank = static_cast<std::size_t>(run.comm.rank());
  const auto ranks = static_cast<std::size_t>(run.comm.size());
  // The counts change with every call, so that a stale answer is a wrong one.
  std::size_t calls = 0;
  std::size_t wrong = 0;
  const auto expect = [&](std::size_t total) {
    wrong += total != (calls * ranks) + (ranks * (ranks - 1) / 2) ? 1U : 0U;
    ++calls;
  };
  raw_exchange raw(run.comm);
  std::vector<contender> contenders{
      {"copy, gather, copy, wait", [&] { expect(raw(calls + rank).back()); }},
      {"exchange_layout",
       [&] { expect(spancl::exchange_layout(run.comm, calls + rank).total()); }}};
  take_turns(run, contenders);
  print_table(run, "learning every rank's count, which waits for the GPU", contenders);
  return wrong;
}

double seconds_from(const std::vector<std::string>& arguments) {
  if (arguments.empty()) return 6;
  char* end = nullptr;
  const double seconds = std::strtod(arguments[0].c_str(), &end);
  if (arguments.size() == 1 && *end == '\0' && seconds > 0) return seconds;
  throw std::invalid_argument("usage: enqueue [SECONDS_PER_TABLE]");
}

int run_all(const std::vector<std::string>& arguments) {
  const double seconds = seconds_from(arguments);
  // These would change what the rows stand for, and the raw calls need a blocking communicator.
  for (const char* name : {"SPANCL_CHECK", "SPANCL_TRACE", "SPANCL_WATCH", "NCCL_COMM_BLOCKING"}) {
    unsetenv(name);
  }
  const auto comm = spancl::connect({}, spancl::owned_stream{});
  const auto watched = spancl::borrow(comm.native_handle(), comm.stream(),
                                      {.name = "watched", .watch = spancl::watch::completion});
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, comm.device()));
  int version = 0;
  check(ncclGetVersion(&version));
  const bool is_timed = !std::string_view(properties.name).starts_with("Simulated");
  const session run{comm, is_timed, is_timed ? seconds : 0};
  if (comm.rank() == 0) {
    std::printf("# %d ranks, %s, NCCL %d\n", comm.size(), properties.name, version);
    std::puts(is_timed ? "# the calling thread's time in one call, as the median of the turns"
                       : "# on the simulator, results are checked, not timed");
  }

  std::size_t wrong = 0;
  // For one rank NCCL only copies, so there is no enqueue to time.
  if (comm.size() > 1) {
    wrong += time_enqueues(run, watched, "enqueueing all_reduce", [](spancl::communicator_ref on) {
      return bench::all_reduce_case(on, elements);
    });
    wrong += time_enqueues(
        run, watched, "enqueueing all_gather_v, uneven", [](spancl::communicator_ref on) {
          const auto weight = [](int rank) { return static_cast<std::size_t>(rank) + 1; };
          return bench::all_gather_v_case(on, elements, weight, spancl::strategy::automatic);
        });
  }
  wrong = spancl::all_reduce_value(comm, wrong + time_exchanges(run), spancl::sum);
  if (comm.rank() == 0) {
    const char* mode = std::getenv("SPANCL_TEST_MODE");
    if (comm.size() > 1 && mode != nullptr && std::string_view(mode) == "shared-gpu") {
      std::puts("# the last table is mostly the shared GPU's time slices: see a run of one rank");
    }
    std::printf("\n# wrong results: %zu\n", wrong);
  }
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run_all({argv + 1, argv + argc});
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return EXIT_FAILURE;
  }
}
