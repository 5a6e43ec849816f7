#include "runtime/scheduler.hpp"

#include "runtime/process.hpp"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace sim {
namespace {

constexpr std::uint64_t longest_delay_us = 600;

struct sleeper {
  const std::function<bool()>* ready;
  std::condition_variable wake;
};

struct scheduler {
  scheduler() {
    // Only the forking thread lives on in a child, and it must find the lock free.
    pthread_atfork([] { immortal<scheduler>().mutex.lock(); },
                   [] { immortal<scheduler>().mutex.unlock(); },
                   [] { immortal<scheduler>().forget_other_threads(); });
  }

  void forget_other_threads() {
    runnable.clear();
    sleepers.clear();
    timer = nullptr;
    alarm = clock::time_point::max();
    mutex.unlock();
  }

  std::mutex mutex;
  std::vector<node_ptr> runnable;  // nothing is ahead of these, but they may still be delayed
  std::vector<sleeper*> sleepers;
  std::condition_variable* timer = nullptr;
  clock::time_point alarm = clock::time_point::max();
  bool changed = false;
  node* running = nullptr;
  vector_clock host_past;
  std::uint64_t last_serial = 0;
};

// Such as the root of a unique id, which runs for as long as it likes and touches no memory.
bool is_service(const node_ptr& each) { return each->step && !each->place.stream; }

void retire(scheduler& state, const node_ptr& done) {
  done->finished = true;
  done->finished_at = clock::now();
  done->step = nullptr;
  done->earlier.clear();
  std::erase(state.runnable, done);
  for (node_ptr& next : std::exchange(done->later, {})) {
    next->past.join(done->past);
    if (--next->unfinished_earlier == 0) state.runnable.push_back(std::move(next));
  }
  state.changed = true;
}

// Steps the nodes that are due, from a seeded start, until one finishes.
void step_runnable(scheduler& state) {
  const std::size_t count = state.runnable.size();
  const std::size_t first = count > 1 ? seeded_below(count) : 0;
  const auto now = clock::now();
  for (std::size_t i = 0; i < count; ++i) {
    const node_ptr candidate = state.runnable[(first + i) % count];
    if (candidate->not_before > now) continue;
    candidate->not_before = {};
    state.running = candidate.get();
    const bool has_ended = !candidate->step || candidate->step();
    state.running = nullptr;
    if (has_ended) {
      retire(state, candidate);
      return;
    }
  }
}

void run_timer();

void set_alarm(scheduler& state) {
  auto earliest = state.alarm;
  for (const node_ptr& each : state.runnable) {
    if (each->not_before != clock::time_point()) earliest = std::min(earliest, each->not_before);
  }
  if (earliest == state.alarm) return;
  state.alarm = earliest;
  if (state.timer != nullptr) {
    state.timer->notify_one();
  } else {
    state.timer = new std::condition_variable();
    spawn(run_timer);
  }
}

void advance(scheduler& state) {
  state.changed = true;
  while (std::exchange(state.changed, false)) {
    step_runnable(state);
    if (state.changed) continue;
    for (sleeper* each : state.sleepers) {
      if ((*each->ready)()) each->wake.notify_one();
    }
  }
  set_alarm(state);
}

// Runs delayed work that no thread is waiting for.
void run_timer() {
  auto& state = immortal<scheduler>();
  std::unique_lock lock(state.mutex);
  while (true) {
    const auto alarm = state.alarm;
    if (alarm == clock::time_point::max()) {
      state.timer->wait(lock);
    } else if (state.timer->wait_until(lock, alarm) == std::cv_status::timeout) {
      state.alarm = clock::time_point::max();
      advance(state);
    }
  }
}

}  // namespace

state_lock::state_lock() { immortal<scheduler>().mutex.lock(); }

state_lock::~state_lock() {
  auto& state = immortal<scheduler>();
  advance(state);
  state.mutex.unlock();
}

node_ptr submit(work what, std::vector<node_ptr> after) {
  auto added = std::make_shared<node>();
  if (what.step) {
    added->not_before = clock::now() + std::chrono::microseconds(seeded_below(longest_delay_us));
  }
  added->step = std::move(what.step);
  added->place = what.place;
  added->place.serial = next_serial();
  added->past = host_past();
  if (what.order) after.push_back(std::exchange(what.order->last, added));
  for (const node_ptr& before : after) {
    if (!before) continue;
    if (before->finished) {
      added->past.join(before->past);
      continue;
    }
    before->later.push_back(added);
    added->earlier.push_back(before);
  }
  added->unfinished_earlier = added->earlier.size();
  if (added->earlier.empty()) immortal<scheduler>().runnable.push_back(added);
  return added;
}

bool poll(const std::vector<node_ptr>& nodes) {
  for (std::vector<node_ptr> open = nodes; !open.empty();) {
    const node_ptr next = std::move(open.back());
    open.pop_back();
    if (!next || std::exchange(next->hurried, true)) continue;
    next->not_before = {};
    for (const auto& before : next->earlier) open.push_back(before.lock());
    look_again();
  }
  return std::ranges::all_of(nodes, [](const node_ptr& each) { return !each || each->finished; });
}

bool query(const std::vector<node_ptr>& nodes) {
  if (!poll(nodes)) return false;
  for (const node_ptr& each : nodes) {
    if (each) host_past().join(each->past);
  }
  return true;
}

void finish(const std::vector<node_ptr>& nodes) {
  wait_until([&] { return query(nodes); });
}

void let_work_end(clock::duration limit) {
  auto& state = immortal<scheduler>();
  for (const auto end = clock::now() + limit; clock::now() < end;) {
    // The caller may be a signal handler whose thread has the lock.
    if (const std::unique_lock lock(state.mutex, std::try_to_lock);
        lock && std::ranges::all_of(state.runnable, is_service)) {
      return;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(longest_delay_us));
  }
}

void wait_until(const std::function<bool()>& ready) {
  if (ready()) return;
  auto& state = immortal<scheduler>();
  sleeper self{&ready, {}};
  state.sleepers.push_back(&self);
  advance(state);
  std::unique_lock lock(state.mutex, std::adopt_lock);
  self.wake.wait(lock, std::cref(ready));
  lock.release();  // the caller's state_lock owns it
  std::erase(state.sleepers, &self);
}

void look_again() { immortal<scheduler>().changed = true; }

node* running_node() { return immortal<scheduler>().running; }

vector_clock& host_past() { return immortal<scheduler>().host_past; }

// Every unfinished node is runnable, or comes after one that is.
bool precedes_all_work(stamp time) {
  return host_past().covers(time) &&
         std::ranges::all_of(immortal<scheduler>().runnable, [&](const node_ptr& each) {
           return is_service(each) || each->past.covers(time);
         });
}

std::uint64_t next_serial() { return ++immortal<scheduler>().last_serial; }

}  // namespace sim
