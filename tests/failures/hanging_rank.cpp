// One rank of the jobs that hangs.py starts: hanging_rank SCRIPT [NUMBER].
//
// These programs wait as other people's do, in CUDA's calls. A comment that ends a line marks it
// for hangs.py, which looks for that line's number in the messages.

#include "events.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace test;
using ints = spancl::device_buffer<int>;
using comm_ref = spancl::communicator_ref;

int number = 0;
int exit_status = EXIT_SUCCESS;
bool is_forked_worker = false;

[[noreturn]] void stay() {
  for (;;) ::pause();
}

void sleep_for_timeouts(comm_ref comm, double count) {
  std::this_thread::sleep_for(count * comm.options().timeout);
}

void wait_in_cuda(cudaStream_t stream = nullptr) {
  verify(cudaStreamSynchronize(stream) == cudaSuccess);
}

spancl::communicator<> connect_warm() {
  auto comm = spancl::connect();
  spancl::warm_up(comm, {32});
  return comm;
}

void sum_ones(comm_ref comm) {
  ints data(std::vector<int>(8, 1));
  spancl::all_reduce(comm, data, spancl::sum);  // ones
  wait_in_cuda();
  verify(data.to_host() == std::vector<int>(8, comm.size()));
}

void different_sums() {
  const auto comm = spancl::connect();
  ints data(8);
  if (comm.rank() == 0) spancl::all_reduce(comm, data, spancl::sum);                // eight
  if (comm.rank() == 1) spancl::all_reduce(comm, data.subspan(0, 4), spancl::sum);  // four
  wait_in_cuda();
  stay();
}

void broadcast_alone(comm_ref comm) {
  ints data(8);
  if (comm.rank() == 0) spancl::broadcast(comm, data, 0);  // alone
  stay();
}

void first_call_alone() {
  const auto comm = spancl::connect();
  broadcast_alone(comm);
}

void first_call_without_store() {
  const auto owner = spancl::connect();
  const auto comm = spancl::borrow(owner.native_handle(), nullptr);
  broadcast_alone(comm);
}

void in_a_destructor() {
  const auto comm = connect_warm();
  if (comm.rank() == 1) stay();
  ints data(8);
  spancl::all_reduce(comm, data, spancl::sum);  // freed
}

void many_queued() {
  const auto comm = connect_warm();
  ints data(8);
  for (int call = 2; call <= number; ++call) {
    const std::size_t count = call == 4 && comm.rank() == 1 ? 4 : 8;
    spancl::all_reduce(comm, data.subspan(0, count), spancl::sum);  // queued
  }
  wait_in_cuda();
  stay();
}

void short_ring() {
  const auto comm = spancl::connect();
  const ints in(8);
  ints out(8);
  for (int round = 0; round < (comm.rank() == 1 ? 5 : 6); ++round) {
    spancl::grouped(comm, [&] {
      spancl::send(comm, in, (comm.rank() + 1) % comm.size());  // ring
      spancl::recv(comm, out, (comm.rank() + comm.size() - 1) % comm.size());
    });
  }
  wait_in_cuda();
  stay();
}

struct mesh {
  spancl::communicator<> world = spancl::connect();
  spancl::communicator<> tp = spancl::split(world, world.rank() / 2, 0, "tp").value();
  spancl::communicator<> dp = spancl::split(world, world.rank() % 2, 0, "dp").value();
};

/// With NUMBER 1 the ranks use the library's waits.
void sleeper_in_a_mesh() {
  const mesh job;
  for (const int step : {0, 1}) {
    if (step == 1 && job.world.rank() == 3) stay();
    for (const comm_ref comm : {comm_ref(job.tp), comm_ref(job.dp), comm_ref(job.world)})
      number == 1 ? spancl::barrier(comm) : sum_ones(comm);
  }
}

/// With NUMBER 1 the ranks use the library's wait.
void opposite_orders() {
  const auto world = spancl::connect();
  const auto tp = spancl::new_group(world, {0, 1}, "tp");
  const auto dp = spancl::new_group(world, {0, 1}, "dp");
  spancl::warm_up(tp, {32});
  spancl::warm_up(dp, {32});
  ints data(8);
  const auto on_tp = [&] { spancl::all_reduce(tp, data, spancl::sum); };  // tp
  const auto on_dp = [&] { spancl::all_reduce(dp, data, spancl::sum); };  // dp
  if (world.rank() == 0) on_tp();
  on_dp();
  if (world.rank() == 1) on_tp();
  number == 1 ? tp.synchronize() : wait_in_cuda();
}

void late_twice() {
  const auto comm = connect_warm();
  for (int step = 0; step < 2; ++step) {
    if (comm.rank() == 1) meet();  // hangs.py lets it go once it has been reported
    sum_ones(comm);
  }
}

void longer_limits() {
  const auto comm = connect_warm();
  const auto limit = 10 * comm.options().timeout;
  if (comm.rank() == 1) sleep_for_timeouts(comm, 2.5);
  spancl::barrier(comm, limit);
  ints data(8);
  if (comm.rank() == 0) sleep_for_timeouts(comm, 1.5);
  spancl::all_reduce(comm, data, spancl::sum);
  comm.synchronize(limit);
}

void idle() {
  const auto comm = spancl::connect();
  sum_ones(comm);
  sleep_for_timeouts(comm, 2.5);
  sum_ones(comm);
}

void idle_members() {
  const mesh job;
  sum_ones(job.dp);
  sum_ones(job.world);
  for (int step = 0; step < 10; ++step) {
    sleep_for_timeouts(job.world, 0.25);
    if (job.world.rank() < 2) sum_ones(job.tp);
  }
  meet();
}

cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  verify(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  return stream;
}

void block_stream(cudaStream_t stream) {
  verify(cudaLaunchHostFunc(stream, [](void*) { stay(); }, nullptr) == cudaSuccess);
}

/// All ranks agree, but rank 1's work is queued behind other work that never ends.
void never_finishes() {
  const auto world = connect_warm();
  cudaStream_t stream = new_stream();
  const comm_ref comm = world.on(stream);
  ints data(8);
  const auto sum = [&] { spancl::all_reduce(comm, data, spancl::sum); };  // stuck
  if (number == 0) {
    if (comm.rank() == 1) block_stream(stream);
    sum();
  } else {
    auto step = spancl::capture(comm, sum);
    if (comm.rank() == 1) block_stream(stream);
    step.launch(stream);  // replayed
    wait_in_cuda(stream);
  }
  wait_in_cuda(stream);
}

/// The strictest capture stays open while an earlier call's event is being queried.
void long_capture() {
  const auto world = connect_warm();
  cudaStream_t stream = new_stream();
  const comm_ref comm = world.on(stream);
  ints data(std::vector<int>(8, 1));
  if (comm.rank() == 1) sleep_for_timeouts(comm, 0.2);
  spancl::all_reduce(comm, data, spancl::sum);
  verify(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  if (comm.rank() == 0) sleep_for_timeouts(comm, 0.2);
  spancl::all_reduce(comm, data, spancl::sum);
  sleep_for_timeouts(comm, 1.5);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  verify(cudaStreamEndCapture(stream, &graph) == cudaSuccess &&
         cudaGraphInstantiate(&runnable, graph, 0) == cudaSuccess &&
         cudaGraphLaunch(runnable, stream) == cudaSuccess);
  wait_in_cuda(stream);
  verify(data.to_host() == std::vector<int>(8, 4));
  verify(cudaGraphExecDestroy(runnable) == cudaSuccess && cudaGraphDestroy(graph) == cudaSuccess);
}

/// With NUMBER 1 one rank makes a replay too few.
void replayed_transfers() {
  const auto world = spancl::connect();
  cudaStream_t stream = new_stream();
  const comm_ref comm = world.on(stream);
  const int peer = 1 - comm.rank();
  spancl::warm_up(comm, {32}, {peer});
  const ints in(8);
  ints out(8);
  const auto halo = spancl::capture(comm, [&] {
    spancl::grouped(comm, [&] {
      spancl::send(comm, in, peer);
      spancl::recv(comm, out, peer);
    });
  });
  for (int step = 0; step < 10; ++step) {
    if (number == 1 && step == 1 && comm.rank() == 1) stay();
    if (comm.rank() == 1) sleep_for_timeouts(comm, 0.2);
    halo.launch();  // halo
    wait_in_cuda(stream);
  }
}

void group_on_another_communicator() {
  const mesh job;
  sum_ones(job.world);
  ints data(8);
  for (int step = 0; step < 10; ++step) {
    spancl::grouped(job.world, [&] {
      spancl::all_reduce(job.tp, data, spancl::sum);
      if (job.world.rank() == 1) sleep_for_timeouts(job.world, 0.2);
    });
    wait_in_cuda();
  }
}

void idle_after_shrink() {
  const auto world = connect_warm();
  const auto sibling = spancl::split(world, 0, 0, "sibling").value();
  sum_ones(sibling);
  meet();
  if (world.rank() == 2) std::_Exit(0);
  const auto rest = spancl::shrink(world, {2});
  sleep_for_timeouts(rest, 3);
  sum_ones(rest);
  sibling.abort();
}

void forked_worker() {
  static const auto comm = connect_warm();
  const pid_t worker = ::fork();
  is_forked_worker = worker == 0;
  if (is_forked_worker) std::exit(0);
  int status = -1;
  verify(::waitpid(worker, &status, 0) == worker && status == 0);
  sum_ones(comm);
  spancl::barrier(spancl::new_group(comm, {1, 0}));
}

/// With NUMBER 1 the other rank uses the library's wait.
void rank_0_fails() {
  const auto comm = connect_warm();
  if (comm.rank() != 0) number == 1 ? spancl::barrier(comm) : sum_ones(comm);
  exit_status = EXIT_FAILURE;
}

void rank_0_finishes_first() {
  const auto world = connect_warm();
  if (world.rank() == 0) return;
  std::this_thread::sleep_for(std::chrono::seconds(10));
  const auto rest = spancl::new_group(world, {1, 2});
  sum_ones(rest);
}

/// hangs.py stops some ranks while all but rank 1 are in the barrier.
void paused() {
  const auto comm = connect_warm();
  tell("warm");
  if (comm.rank() == 1) meet();
  spancl::barrier(comm);
  sum_ones(comm);
}

void closing() {
  const auto comm = connect_warm();
  sum_ones(comm);
  if (comm.rank() == 1) meet();
}

/// With `number` 1 each rank leaves a graph behind, and otherwise rank 1 finishes much later.
void slow_to_free() {
  const auto comm = connect_warm();
  sum_ones(comm);
  if (number == 0) return sleep_for_timeouts(comm, 3 * comm.rank());
  ints data(8);
  cudaGraph_t graph = nullptr;
  verify(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal) == cudaSuccess);
  spancl::all_reduce(comm.on(cudaStreamPerThread), data, spancl::sum);
  verify(cudaStreamEndCapture(cudaStreamPerThread, &graph) == cudaSuccess);
}

/// With `number` 0, rank 0 calls `exit`; with 1 and 2, rank `number - 1` calls `quick_exit`.
void one_leaves_during_a_checkpoint() {
  const auto comm = connect_warm();
  sum_ones(comm);
  if (comm.rank() == std::max(number - 1, 0)) {
    tell("finished");
    number == 0 ? std::exit(0) : std::quick_exit(0);
  }
  sleep_for_timeouts(comm, 3);
}

void others_outlive_rank_0() {
  const auto comm = spancl::connect();
  if (comm.rank() == 0) return;
  const auto group = spancl::new_group(comm, {1, 2});
  for (int step = 0; step < 20; ++step) {
    sum_ones(group);
    sleep_for_timeouts(comm, 0.2);
  }
  const auto another = spancl::new_group(comm, {2, 1});
  sum_ones(another);
}

/// With `number` 1, another thread has posted the receive and waits for it.
void early_receive() {
  const auto comm = connect_warm();
  const auto own = spancl::split(comm, 0, 0, "mail");
  cudaStream_t side = nullptr;
  verify(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking) == cudaSuccess);
  ints letter(std::vector{comm.rank()});
  ints data(8);
  spancl::warm_up(*own, {32}, {1 - comm.rank()});
  const auto receive = [&] {
    if (comm.rank() == 0) spancl::recv(own->on(side), letter, 1);  // letter
    if (number == 1) wait_in_cuda(side);
  };
  const std::jthread other = number == 1 ? std::jthread(receive) : std::jthread();
  if (number == 0) receive();
  for (int step = 0; step < 50 || number == 1; ++step) {
    spancl::all_reduce(comm, data, spancl::sum);
    wait_in_cuda();
    sleep_for_timeouts(comm, 0.05);
  }
  if (comm.rank() == 1) spancl::send(own->on(side), letter, 0);
  wait_in_cuda(side);
  verify(letter.to_host() == std::vector{1});
}

/// With `number` 1, rank 0 waits in the library.
void closed_long_ago() {
  const auto comm = connect_warm();
  auto first = spancl::split(comm, 0, 0, "first");
  spancl::barrier(*first);
  spancl::warm_up(*first, {32});
  if (comm.rank() == 1) first->abort();
  if (comm.rank() == 1) first.reset();
  for (int other = 0; other < 70; ++other) static_cast<void>(spancl::split(comm, comm.rank(), 0));
  if (comm.rank() == 1) stay();
  number == 0 ? sum_ones(*first) : spancl::barrier(*first);
}

void namesakes() {
  const auto comm = spancl::connect();
  const auto row = spancl::split(comm, comm.rank() / 2, 0);
  const auto column = spancl::split(comm, comm.rank() % 2, 0);
  tell("pid", std::to_string(::getpid()));
  if (comm.rank() == 3) stay();
  sum_ones(*row);
  sum_ones(*column);
  stay();
}

}  // namespace

// LeakSanitizer asks this at exit. A child has none of its parent's other threads, so what their
// stacks held looks leaked.
extern "C" int __lsan_is_turned_off() { return is_forked_worker ? 1 : 0; }

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::map<std::string, void (*)()> scripts{
      {"different-sums", different_sums},
      {"first-call-alone", first_call_alone},
      {"without-store", first_call_without_store},
      {"in-a-destructor", in_a_destructor},
      {"many-queued", many_queued},
      {"short-ring", short_ring},
      {"sleeper", sleeper_in_a_mesh},
      {"opposite-orders", opposite_orders},
      {"late-twice", late_twice},
      {"longer-limits", longer_limits},
      {"idle", idle},
      {"idle-members", idle_members},
      {"never-finishes", never_finishes},
      {"long-capture", long_capture},
      {"replayed-transfers", replayed_transfers},
      {"other-communicator", group_on_another_communicator},
      {"idle-after-shrink", idle_after_shrink},
      {"forked-worker", forked_worker},
      {"rank-0-fails", rank_0_fails},
      {"rank-0-first", rank_0_finishes_first},
      {"checkpoint", one_leaves_during_a_checkpoint},
      {"outlive-rank-0", others_outlive_rank_0},
      {"early-receive", early_receive},
      {"closed-long-ago", closed_long_ago},
      {"namesakes", namesakes},
      {"closing", closing},
      {"slow-to-free", slow_to_free},
      {"paused", paused}};
  if (words.size() == 2) number = std::stoi(words[1]);
  run_script(scripts.at(words.at(0)));
  return exit_status;
}
