// Device work is a dependency graph. Whichever thread holds the simulator's one lock advances it.
#pragma once

#include "races/vector_clock.hpp"

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

namespace sim {

using clock = std::chrono::steady_clock;

/// Holds the lock that guards all of the simulator's state. Releasing it runs the work that is due
/// and wakes the threads whose wait is over, so no other code notifies anybody.
class state_lock {
 public:
  state_lock();
  ~state_lock();
  state_lock(const state_lock&) = delete;
  state_lock(state_lock&&) = delete;
  state_lock& operator=(const state_lock&) = delete;
  state_lock& operator=(state_lock&&) = delete;
};

struct node;
using node_ptr = std::shared_ptr<node>;

/// Orders work whatever streams it is on.
struct lane {
  node_ptr last;
};

/// A stream as the program knows it, or none.
struct stream_name {
  const void* handle = nullptr;
  std::uint64_t id = 0;
  int device = 0;

  explicit operator bool() const { return id != 0; }
};

/// Where the program put a piece of work.
struct placement {
  stream_name stream = {};
  stream_name captured_on = {};  // if it runs in a graph
  std::uint64_t serial = 0;      // rises in the order of the program's calls
};

/// Something for a device to do. A graph runs a fresh copy at each launch.
struct work {
  /// Called, under the lock, until it returns true. It never blocks. Empty for a mere marker.
  std::function<bool()> step = nullptr;
  std::shared_ptr<lane> order = nullptr;
  placement place = {};  // `enqueue` fills it in
};

/// Work that has been submitted.
struct node {
  std::function<bool()> step;
  std::vector<std::weak_ptr<node>> earlier;
  std::vector<node_ptr> later;
  std::size_t unfinished_earlier = 0;
  clock::time_point not_before;
  clock::time_point finished_at;
  bool hurried = false;
  bool finished = false;
  placement place;
  vector_clock past;  // the work that is ordered before it, and its own
};

/// Runs `what` after a seeded delay, and after all of `after`, which may hold nulls.
node_ptr submit(work what, std::vector<node_ptr> after);

/// Whether all of `nodes` have finished. If not, they and what they depend on lose their delays:
/// waiting costs no time, while work that the program forgot to wait for stays late.
bool poll(const std::vector<node_ptr>& nodes);

/// As `poll`, for the host. If they have finished, all later work is ordered after them.
bool query(const std::vector<node_ptr>& nodes);

/// Sleeps until `query` holds.
void finish(const std::vector<node_ptr>& nodes);

/// Sleeps until the streams are idle, but no longer than `limit`. Takes the lock itself.
void let_work_end(clock::duration limit);

/// Sleeps, without the lock, until `ready`, which any thread may evaluate, holds.
void wait_until(const std::function<bool()>& ready);

/// Says that a step or a condition has changed something that others may be waiting for.
void look_again();

/// The node whose step is being called, or null.
node* running_node();

/// What the host has waited for. The simulator cannot see how threads wait for each other, so one
/// thread's wait counts for all.
vector_clock& host_past();

/// Whether all unfinished and all future work is ordered after `time`.
bool precedes_all_work(stamp time);

std::uint64_t next_serial();

}  // namespace sim
