// slow_rank MILLISECONDS [die|nan]: a training loop on four ranks, of which rank 2 computes for
// that much longer in each step. On the GPU the delay is on the stream, so the hosts are equally
// quick.

#ifdef TEST_HOST_BACKEND
#include <spancl/mpi.hpp>
#else
#include <spancl/spancl.hpp>
#endif

#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <exception>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace {

using std::chrono::milliseconds;

#ifdef TEST_HOST_BACKEND
using floats = std::vector<float>;

void compute(const auto& /*comm*/, milliseconds& time) { std::this_thread::sleep_for(time); }
const auto& behind(const auto& /*comm*/, const auto& child) { return child; }
void replay(const auto& /*comm*/, floats& /*values*/) {}
#else
using floats = spancl::device_buffer<float>;

void compute(const auto& comm, milliseconds& time) {
  const auto sleep = [](void* span) {
    std::this_thread::sleep_for(*static_cast<milliseconds*>(span));
  };
  cudaLaunchHostFunc(comm.stream(), sleep, &time);
}

auto behind(const auto& comm, const auto& child) { return child.on(comm.stream()); }

void replay(const auto& comm, floats& values) {
  const spancl::graph graph = spancl::capture(comm, [&] {
    spancl::grouped(comm,
                    [&] { spancl::all_reduce(comm.labelled("captured"), values, spancl::sum); });
  });
  for (int turn = 0; turn < 3; ++turn) graph.launch();
  comm.synchronize();
}
#endif

void train(const auto& world, milliseconds delay, std::string_view fault) {
  const int rank = world.rank();
  const auto pair = spancl::split(world, rank / 2, rank, "tp").value();
  milliseconds time = milliseconds(4) + (rank == 2 ? delay : milliseconds(0));
  floats shard(1024);
  floats whole(2048);
  floats halo(1024);
  std::vector<float> values(1 << 16);
  if (fault == "nan" && rank == 1) values[4711] = std::nanf("");
  floats gradients(values);
  replay(world, shard);
  for (int step = 0; step < 6; ++step) {
    compute(world, time);
    spancl::all_gather(behind(world, pair).labelled("weights"), shard, whole);
    spancl::all_reduce(world.labelled("gradients"), gradients, spancl::sum);
    spancl::send_recv(world, shard, halo, (rank + 1) % 4, (rank + 3) % 4);
  }
  static_cast<void>(spancl::all_reduce_value(world, 1, spancl::sum));
  if (fault == "die") std::raise(SIGKILL);
}

}  // namespace

int main(int count, char** arguments) try {
  const milliseconds delay(std::stoi(arguments[1]));
  const std::string_view fault = count > 2 ? arguments[2] : "";
#ifdef TEST_HOST_BACKEND
  MPI_Init(nullptr, nullptr);
  train(spancl::mpi::borrow(MPI_COMM_WORLD), delay, fault);
  MPI_Finalize();
#else
  const auto world = spancl::connect({}, spancl::owned_stream{});
  train(world, delay, fault);
#endif
} catch (const std::exception& failure) {
  std::puts(failure.what());
  std::fflush(stdout);
  return 1;
}
