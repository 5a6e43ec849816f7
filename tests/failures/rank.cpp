// One rank of the jobs that scenarios.py and faults.py start: rank SCRIPT [VICTIM FATE POINT
// DELAY].
//
// At its POINT-th point, the rank VICTIM meets its FATE. It throws, or DELAY microseconds later it
// is killed or stopped. With any other fate, it skips or changes a call that follows.
// The healthy script has no victim, and takes POINT as its seed.

#include "events.hpp"
#include "support/matrix_view.hpp"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

using namespace test;
using ints = spancl::device_buffer<int>;
using comm_ref = spancl::communicator_ref;

struct {
  int rank = 0;
  int victim = -1;
  std::string fate;
  int points_left = 0;
  std::chrono::microseconds delay{};
  std::jthread timer;
} plot;

/// True if the next call is to be skipped or changed.
bool point(const char* phase) {
  tell("point", phase);
  if (plot.rank != plot.victim || plot.points_left-- != 0) return false;
  if (plot.fate != "kill" && plot.fate != "stop") {
    tell("fault");
    if (plot.fate == "throw") throw std::logic_error("the rank's own");
    return true;
  }
  const auto strike = [] {
    std::this_thread::sleep_for(plot.delay);
    tell("fault");
    ::kill(::getpid(), plot.fate == "kill" ? SIGKILL : SIGSTOP);
  };
  if (plot.delay.count() == 0) {
    strike();
  } else {
    plot.timer = std::jthread(strike);
  }
  return false;
}

/// The library asks its config policy in the middle of making a communicator.
struct point_in_creation {
  [[nodiscard]] spancl::config for_group(std::string_view name) const {
    point(name == "world" ? "connect" : "split");
    return {};
  }
};

/// A job that asks to be terminated waits as other people's programs do.
void wait(comm_ref comm) {
  if (comm.options().on_hang == spancl::on_hang::terminate) {
    verify(cudaStreamSynchronize(nullptr) == cudaSuccess);
  } else {
    comm.synchronize();
  }
}

/// Its size is unlike that of the next sum, or skipping it would not show until a call later.
void sum_ranks(comm_ref comm, int step) {
  const char* phase = comm.name() == "half" ? "sub-group" : "collective";
  ints data(std::vector<int>(48, comm.to_global(comm.rank()) + step));
  const bool is_spoilt = point(phase);
  if (is_spoilt && plot.fate == "skip") return;
  spancl::all_reduce(comm, data.subspan(0, is_spoilt ? 24 : 48), spancl::sum);
  point(phase);
  wait(comm);
  int total = 0;
  for (const int rank : comm.global_ranks()) total += rank + step;
  verify(data.to_host() == std::vector<int>(48, total));
}

/// Calls of equal sizes, which finish whatever is wrong with them.
void move_equal_bytes(comm_ref comm) {
  const int own = comm.rank() + 1;
  ints sums(std::vector<int>(64, own));
  ints most(std::vector<int>(64, own));
  ints spread(std::vector<int>(64, own));
  const std::string fate =
      point(comm.name() == "half" ? "sub-group" : "collective") ? plot.fate : "";
  const auto add = [&] {
    if (fate == "type") {
      all_reduce(comm, spancl::any_span(sums.data(), 64, spancl::dtype::float32), spancl::sum);
    } else {
      const std::size_t rows = fate == "shape" ? 16 : 4;
      all_reduce(comm, matrix_view{sums.data(), rows, 64 / rows}, spancl::sum);
    }
  };
  if (fate != "exchange") add();
  fate == "op" ? all_reduce(comm, most, spancl::minimum) : all_reduce(comm, most, spancl::maximum);
  if (fate == "exchange") add();
  broadcast(comm, spread, fate == "root" ? 1 : 0);
  wait(comm);
  verify(sums.to_host() == std::vector<int>(64, comm.size() * (comm.size() + 1) / 2));
  verify(most.to_host() == std::vector<int>(64, comm.size()));
  verify(spread.to_host() == std::vector<int>(64, 1));
}

void gather_uneven(comm_ref comm) {
  std::vector<int> all;
  for (int rank = 0; rank < comm.size(); ++rank) all.insert(all.end(), std::size_t(rank), rank);
  const ints mine(std::vector<int>(static_cast<std::size_t>(comm.rank()), comm.rank()));
  point("collective");
  verify(spancl::all_gather_v(comm, mine).data.to_host() == all);
}

void pass_round(comm_ref comm) {
  const int previous = (comm.rank() + comm.size() - 1) % comm.size();
  const ints in(std::vector{comm.rank()});
  ints out(1);
  spancl::grouped(comm, [&] {
    spancl::send(comm, in, (comm.rank() + 1) % comm.size());
    point("collective");
    spancl::recv(comm, out, previous);
  });
  wait(comm);
  verify(out.to_host() == std::vector{previous});
}

void whole_life() {
  auto world = spancl::connect({}, spancl::fixed_stream(), point_in_creation{});
  point("warm-up");
  const int size = world.size();
  spancl::warm_up(world, {256}, {(world.rank() + 1) % size, (world.rank() + size - 1) % size});
  point("split");
  auto half = *spancl::split(world, world.rank() % 2, 0, "half");
  point("warm-up");
  spancl::warm_up(half, {256});
  sum_ranks(world, 1);
  sum_ranks(half, 2);
  move_equal_bytes(half);
  gather_uneven(world);
  pass_round(world);
  point("collective");
  verify(spancl::all_reduce_value(world, 1, spancl::sum) == size);
  move_equal_bytes(world);
  point("teardown");
  half.close();
  point("teardown");
  world.close();
}

/// Does nothing wrong, in ways that could be taken for it. All ranks throw the same dice.
class healthy_life {
 public:
  void run() {
    spancl::warm_up(world_, {256});
    for (int step = 0; step < 3; ++step) {
      const std::array ways{&healthy_life::use_a_group, &healthy_life::idle, &healthy_life::be_late,
                            &healthy_life::receive_early, &healthy_life::capture_again};
      (this->*ways.at(roll(ways.size())))();
      sum_ranks(world_, step);
    }
    sleep_for_timeouts(0.5 * static_cast<double>(roll_for_own_rank(4)));
    const std::size_t way_out = roll_for_own_rank(3);
    if (way_out != 0) tell("finished");
    if (way_out == 1) std::exit(0);
    if (way_out == 2) std::quick_exit(0);
  }

 private:
  std::size_t roll(std::size_t sides) { return dice_() % sides; }
  int roll_a_rank() { return static_cast<int>(roll(static_cast<std::size_t>(world_.size()))); }

  std::size_t roll_for_own_rank(std::size_t sides) {
    std::size_t own = 0;
    for (int rank = 0; rank < world_.size(); ++rank) {
      if (const std::size_t rolled = roll(sides); rank == world_.rank()) own = rolled;
    }
    return own;
  }

  void sleep_for_timeouts(double count) const {
    std::this_thread::sleep_for(count * world_.options().timeout);
  }

  void use_a_group() {
    auto group = spancl::split(world_, static_cast<int>(roll_for_own_rank(2)), 0);
    sum_ranks(*group, 0);
    if (roll_for_own_rank(2) == 0) kept_.push_back(std::move(*group));
  }

  void idle() { sleep_for_timeouts(1.3); }

  void be_late() {
    if (roll_a_rank() == world_.rank()) sleep_for_timeouts(0.3);
  }

  void receive_early() {
    const auto mail = spancl::split(world_, 0, 0, "mail");
    const int peer = world_.rank() ^ 1;
    spancl::warm_up(*mail, {4}, {peer});
    ints letter(std::vector{world_.rank()});
    ints data(8);
    if (peer > world_.rank()) spancl::recv(mail->on(side_), letter, peer);
    for (int step = 0; step < 13; ++step) {
      spancl::all_reduce(world_, data, spancl::sum);
      wait(world_);
      sleep_for_timeouts(0.1);
    }
    if (peer < world_.rank()) spancl::send(mail->on(side_), letter, peer);
    verify(letter.to_host(mail->on(side_)) == std::vector{world_.rank() | 1});
  }

  void capture_again() {
    ints data(std::vector<int>(64, 1));
    for (bool fails = roll_for_own_rank(2) == 0;;) try {
        const spancl::graph step = spancl::capture(world_.on(side_), [&] {
          spancl::all_reduce(world_.on(side_), data, spancl::sum);
          if (std::exchange(fails, false)) throw std::length_error("no workspace");
        });
        step.launch();
        return verify(data.to_host(world_.on(side_)) == std::vector<int>(64, world_.size()));
      } catch (const std::length_error&) {  // it tries again
      }
  }

  static cudaStream_t new_stream() {
    cudaStream_t stream = nullptr;
    verify(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    return stream;
  }

  std::mt19937 dice_{static_cast<unsigned>(plot.points_left)};
  spancl::communicator<> world_ = spancl::connect();
  cudaStream_t side_ = new_stream();
  std::vector<spancl::communicator<>> kept_;
};

void recover() {
  auto comm = spancl::connect();
  spancl::warm_up(comm, {256});
  try {
    // The victim cannot know that the others have finished warming up, unless they tell it.
    meet();
    sum_ranks(comm, 1);
  } catch (const spancl::error& failure) {
    tell_error(failure);
    comm = spancl::shrink(comm, {plot.victim});
    spancl::warm_up(comm, {256});
    sum_ranks(comm, 1);
    tell("recovered", std::to_string(comm.size()));
  }
}

void skip_last_call() {
  const auto comm = spancl::connect();
  spancl::warm_up(comm, {256});
  if (comm.rank() != plot.victim) sum_ranks(comm, 1);
}

void first_barrier_of_set() {
  const auto set = spancl::connect_all({2 * plot.rank, (2 * plot.rank) + 1});
  if (plot.rank != plot.victim) spancl::barrier(set);
}

/// Tries each thing that needs a thread, when the stack that one would get fits no address space.
void without_threads() {
  const auto comm = spancl::connect();
  pthread_attr_t usual;
  pthread_attr_t huge;
  ::pthread_getattr_default_np(&usual);
  ::pthread_attr_init(&huge);
  ::pthread_attr_setstacksize(&huge, std::size_t{1} << 60U);
  ::pthread_setattr_default_np(&huge);
  for (const auto& attempt : std::vector<std::function<void()>>{
           [] { spancl::tcp_store::serve("127.0.0.1", 0, "job"); },
           [&] {
             static_cast<void>(spancl::borrow(comm.native_handle(), nullptr,
                                              {.watch = spancl::watch::completion}));
           },
           [&] { static_cast<void>(spancl::new_group(comm, {0})); }}) {
    try {
      attempt();
    } catch (const spancl::error& failure) {
      tell_error(failure);
    }
  }
  ::pthread_setattr_default_np(&usual);
}

void show_options() {
  const auto comm = spancl::connect({.timeout = std::chrono::seconds(77), .checked = true});
  const auto child = spancl::split(comm, 0, 0);
  tell("options", std::to_string(child->options().timeout.count()) +
                      (child->options().checked ? " ms, checked" : " ms, unchecked"));
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::map<std::string, void (*)()> scripts{
      {"life", whole_life},          {"healthy", [] { healthy_life().run(); }},
      {"recover", recover},          {"skip", skip_last_call},
      {"set", first_barrier_of_set}, {"no-threads", without_threads},
      {"options", show_options}};
  if (const char* rank = std::getenv("RANK")) plot.rank = std::stoi(rank);
  if (words.size() == 5) {
    plot.victim = std::stoi(words[1]);
    plot.fate = words[2];
    plot.points_left = std::stoi(words[3]);
    plot.delay = std::chrono::microseconds(std::stoi(words[4]));
  }
  run_script(scripts.at(words.at(0)));
}
