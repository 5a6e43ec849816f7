// A rank is lost in the middle of a job. The survivors shrink the communicator and go on.
//
// The library says in its error which rank is missing, but who counts as lost is the application's
// decision, and all survivors must make the same one. A real job asks its scheduler or a heartbeat.

#include <spancl/spancl.hpp>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

constexpr int doomed_rank = 2;
constexpr int fatal_step = 2;

/// Sums every rank's gradient, which here is its global rank plus the step.
int sum_gradients(spancl::communicator_ref comm, int step) {
  spancl::device_buffer<int> gradient(std::vector{comm.to_global(comm.rank()) + step});
  spancl::all_reduce(comm, gradient, spancl::sum);
  return gradient.to_host(comm).front();
}

}  // namespace

int main() try {
  auto comm = spancl::connect({.timeout = std::chrono::seconds(10)});
  // Connects under the deadline. Otherwise a first call would wait for a lost rank inside NCCL.
  spancl::warm_up(comm, {sizeof(int)});

  const int full_size = comm.size();
  for (int step = 0; step < 4;) {
    if (step == fatal_step && comm.to_global(comm.rank()) == doomed_rank) std::_Exit(0);
    try {
      const int total = sum_gradients(comm, step);
      if (comm.rank() == 0) std::printf("step %d: %d ranks sum to %d\n", step, comm.size(), total);
      int expected = 0;
      for (const int rank : comm.global_ranks()) expected += rank + step;
      if (total != expected) return 1;
      ++step;
    } catch (const spancl::error& failure) {
      if (!comm.failed() || comm.size() != full_size) throw;
      if (comm.rank() == 0) std::printf("%s\n", failure.what());
      comm = spancl::shrink(comm, {doomed_rank});
      spancl::warm_up(comm, {sizeof(int)});
      // What was in flight is lost, and the survivors may have got to different steps.
      step = spancl::all_reduce_value(comm, step, spancl::minimum);
    }
  }
  return 0;
} catch (const spancl::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
