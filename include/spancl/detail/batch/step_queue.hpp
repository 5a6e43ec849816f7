#pragma once

#include <spancl/core/detail/macros.hpp>

#include <compare>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The kinds of step, in the order in which a launch runs them.
enum class step_kind : std::uint8_t {
  local,     // such as a copy
  enqueued,  // returns at once, and joins the backend's group after the body's own calls
  blocking,  // returns when it has finished, and so waits until all else is under way
};

/// When a step runs. A round is local work and then one exchange, which a backend may cut into
/// several launches. Steps with equal times run in the order of their calls.
struct step_time {
  int round = 0;
  int launch = 0;
  step_kind kind = step_kind::local;

  auto operator<=>(const step_time&) const = default;
};

/// The steps that wait for the end of a batch, of all its calls and backends.
class step_queue {
 public:
  void add(step_time when, std::function<void()> step) { steps_.emplace(when, std::move(step)); }

  /// A copy of a call's layout or list, which its caller need not keep until the steps have run.
  template <class Item>
  const Item* keep(const Item* items, std::size_t count) {
    void* const copy = kept_.emplace_back(count * sizeof(Item)).data();
    return static_cast<const Item*>(std::memcpy(copy, items, count * sizeof(Item)));
  }

  [[nodiscard]] bool empty() const noexcept { return steps_.empty(); }
  [[nodiscard]] step_time next() const noexcept { return steps_.begin()->first; }

  /// Runs the steps up to those of `last`.
  void run_through(step_time last) {
    for (; !empty() && next() <= last; steps_.erase(steps_.begin())) steps_.begin()->second();
  }

 private:
  std::multimap<step_time, std::function<void()>> steps_;
  std::vector<std::vector<std::byte>> kept_;
};

}  // namespace SPANCL_NAMESPACE::detail
