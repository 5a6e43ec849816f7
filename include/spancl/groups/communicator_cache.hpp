#pragma once

#include <spancl/core/rank_list.hpp>
#include <spancl/groups/new_group.hpp>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstddef>
#include <map>
#include <mutex>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE {

/// Makes groups of a parent communicator on first use, and keeps them until it is closed.
///
/// A miss is a `new_group`, which blocks and involves only the group's members. A hit allocates
/// nothing, and is allowed inside `grouped` and during a capture. Nothing is ever evicted, so
/// references stay valid. Any thread may call, and threads that miss on the same group make it
/// once. Each communicator is still for one thread at a time.
template <class Comm>
class communicator_cache {
  static_assert(!std::is_copy_constructible_v<Comm>,
                "spancl: a cache needs the communicator itself, not a communicator_ref");

 public:
  /// Makes an empty cache. It keeps the handle of `parent` alive, so `parent` may be moved or
  /// destroyed.
  explicit communicator_cache(const Comm& parent) : parent_(detail::access::share(parent)) {}

  communicator_cache(const communicator_cache&) = delete;
  communicator_cache& operator=(const communicator_cache&) = delete;

  /// Closes the groups as `close` does, but prints errors on standard error instead of throwing.
  ~communicator_cache() {
    while (!groups_.empty()) groups_.erase(groups_.begin());
  }

  /// Returns the group called `name`, whose members are `ranks` of the parent in that order. Throws
  /// `argument_error` if the name is empty, or this cache knows it with other ranks.
  const Comm& get(std::string_view name, rank_list ranks,
                  std::source_location where = std::source_location::current()) {
    if (name.empty()) refuse(where, "the name is empty; leave it out to look up by ranks");
    return get_or_make(name, ranks, "", where);
  }

  /// Returns the unnamed group of `ranks` in that order. It has the config of the name "group".
  const Comm& get(rank_list ranks, std::source_location where = std::source_location::current()) {
    return get_or_make("", ranks, "group", where);
  }

  /// Returns the group of this rank and `peer` alone. The lower of the two is its rank 0, so the
  /// peer is `1 - rank()` there. It has the config of the name "p2p".
  const Comm& pair_with(int peer, std::source_location where = std::source_location::current()) {
    const int self = parent_.rank();
    if (peer == self) refuse(where, detail::concat("peer is ", peer, ", this rank itself"));
    return get_or_make("", std::array{std::min(self, peer), std::max(self, peer)}, "p2p", where);
  }

  /// Returns the group called `name`, or null if it has not been made.
  [[nodiscard]] const Comm* find(std::string_view name) const {
    const std::lock_guard lock(mutex_);
    const auto found = groups_.find(key_view{name, {}, ""});
    return found != groups_.end() && found->second.comm ? &found->second.comm : nullptr;
  }

  /// Returns the number of groups, including those that are being made.
  [[nodiscard]] std::size_t size() const {
    const std::lock_guard lock(mutex_);
    return groups_.size();
  }

  /// Closes every group, in the same order on all ranks, whatever order they were made in. All
  /// ranks call it, while no other thread uses the cache. References to the groups stay valid, and
  /// their calls throw.
  void close(std::source_location where = std::source_location::current()) {
    while (!groups_.empty()) {
      closed_.emplace_back(groups_.extract(groups_.begin())).mapped().comm.close(where);
    }
  }

 private:
  /// A named group is keyed by its name alone, an unnamed one by its ranks and purpose.
  template <class Name, class Ranks>
  struct basic_key {
    Name name;
    Ranks ranks;
    std::string_view purpose;
  };
  using key = basic_key<std::string, std::vector<int>>;
  using key_view = basic_key<std::string_view, std::span<const int>>;

  struct key_order {
    using is_transparent = void;

    template <class Left, class Right>
    bool operator()(const Left& left, const Right& right) const {
      if (left.name != right.name) return left.name < right.name;
      if (left.purpose != right.purpose) return left.purpose < right.purpose;
      return std::lexicographical_compare(left.ranks.begin(), left.ranks.end(), right.ranks.begin(),
                                          right.ranks.end());
    }
  };

  struct entry {
    std::vector<int> ranks;
    Comm comm;  // empty while some thread is making it
  };

  using group_map = std::map<key, entry, key_order>;

  [[noreturn]] void refuse(std::source_location where, const std::string& cause) const {
    const detail::call call{.kind = detail::operation::cache_get, .where = where};
    throw argument_error(
        detail::backend_of(parent_, call.kind, where).state().message(call, cause));
  }

  const Comm& get_or_make(std::string_view name, std::span<const int> ranks,
                          std::string_view purpose, std::source_location where) {
    const key_view wanted{name, name.empty() ? ranks : std::span<const int>(), purpose};
    std::unique_lock lock(mutex_);
    for (auto found = groups_.find(wanted); found != groups_.end(); found = groups_.find(wanted)) {
      const entry& known = found->second;
      if (!std::equal(ranks.begin(), ranks.end(), known.ranks.begin(), known.ranks.end())) {
        refuse(where,
               detail::concat(detail::quote(name), " has the ranks {", detail::join(known.ranks),
                              "}, not {", detail::join(ranks), "}"));
      }
      if (known.comm) return known.comm;
      made_.wait(lock);
    }

    // The lock is not held meanwhile: two threads' misses may meet their peers in either order.
    const auto slot =
        groups_
            .emplace(key{std::string(name), {wanted.ranks.begin(), wanted.ranks.end()}, purpose},
                     entry{{ranks.begin(), ranks.end()}, {}})
            .first;
    lock.unlock();
    try {
      detail::group_plan plan{{detail::operation::new_group, where},
                              std::string(name.empty() ? purpose : name),
                              {ranks.begin(), ranks.end()}};
      plan.may_overlap = true;
      Comm made = detail::run_new_group(parent_, plan);
      lock.lock();
      slot->second.comm = std::move(made);
    } catch (...) {
      lock.lock();
      groups_.erase(slot);
      made_.notify_all();
      throw;
    }
    made_.notify_all();
    return slot->second.comm;
  }

  Comm parent_;
  mutable std::mutex mutex_;
  std::condition_variable made_;
  group_map groups_;
  std::vector<typename group_map::node_type>
      closed_;  // so that references throw, and do not dangle
};

}  // namespace SPANCL_NAMESPACE
