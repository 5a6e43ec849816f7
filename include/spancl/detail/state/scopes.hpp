#pragma once

#include <spancl/detail/state/buffer_log.hpp>

#include <atomic>
#include <type_traits>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

class communicator_state;
class open_batch;
class open_fork;

/// Hears of each communicator that is used while the library captures a graph.
class open_capture {
 public:
  virtual void keep(communicator_state& state, const call& c) = 0;

  std::vector<buffer_use> uses;  // of the calls so far

 protected:
  ~open_capture() = default;
};

/// The `grouped`, `capture` and `overlap` calls that a thread is inside.
struct open_scopes {
  open_batch* batch = nullptr;
  open_capture* capture = nullptr;
  open_fork* fork = nullptr;
};

// Visible, so that a program and its shared objects normally have one copy.
[[gnu::visibility("default")]] inline constinit thread_local open_scopes this_thread{};
// Not zero if `this_thread` holds any, so that the fast path has one word to read.
[[gnu::visibility("default")]] inline constinit thread_local unsigned this_thread_has_scope = 0;

/// Changes `this_thread`, and returns the scope of that kind that it held.
template <class Scope>
Scope* set_scope(Scope* open_scopes::* kind, std::type_identity_t<Scope*> scope) noexcept {
  Scope* const outer = std::exchange(this_thread.*kind, scope);
  this_thread_has_scope =
      this_thread.batch != nullptr || this_thread.capture != nullptr || this_thread.fork != nullptr;
  return outer;
}

/// Finds the open scopes for a communicator and all that descend from it.
///
/// A version script or `RTLD_LOCAL` gives a shared object a `this_thread` of its own. So a scope is
/// also entered in the copy of the object that made the first communicator, which all can reach.
class scope_finder {
 public:
  /// False if `find` would find nothing.
  [[nodiscard, SPANCL_DETAIL_INLINE]] bool may_find_any() const noexcept {
    return (entered_.load(std::memory_order_relaxed) | this_thread_has_scope) != 0;
  }

  [[nodiscard]] open_scopes find() const noexcept {
    open_scopes found = this_thread;
    if (entered_.load(std::memory_order_relaxed) == 0) return found;
    const open_scopes& shared = of_maker_();
    if (found.batch == nullptr) found.batch = shared.batch;
    if (found.capture == nullptr) found.capture = shared.capture;
    if (found.fork == nullptr) found.fork = shared.fork;
    return found;
  }

  /// Returns the scope of that kind that was open before, for `leave`.
  template <class Scope>
  Scope* enter(Scope* open_scopes::* kind, Scope* scope) noexcept {
    ++entered_;
    return std::exchange(of_maker_().*kind, scope);
  }

  template <class Scope>
  void leave(Scope* open_scopes::* kind, Scope* outer = nullptr) noexcept {
    of_maker_().*kind = outer;
    --entered_;
  }

 private:
  std::atomic<unsigned> entered_ = 0;  // on any thread
  open_scopes& (*of_maker_)() = []() -> open_scopes& { return this_thread; };
};

}  // namespace SPANCL_NAMESPACE::detail
