#pragma once

// NCCL ties together the ranks of a communicator that share a process: one's revoke can wait for
// the others', and the last to be freed frees them all.

#include <spancl/core/detail/deadline.hpp>
#include <spancl/nccl/detail/namespace.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// One rank's view of those ranks, itself included. Ranks that another shared object made are not
/// seen, and are treated like those of another process.
class siblings {
 public:
  /// `key` tells the communicator from all others. Every rank does this before NCCL makes it.
  explicit siblings(std::string key) : key_(std::move(key)) {
    static std::mutex mutex;
    static std::map<std::string, std::weak_ptr<shared>> known;
    const std::lock_guard lock(mutex);
    std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
    all_ = known[key_].lock();
    if (!all_) known[key_] = all_ = std::make_shared<shared>();
    const std::lock_guard joining(all_->mutex);
    all_->makers.push_back(maker_);
  }

  /// For a rank of the child that `name` tells from this communicator's other children.
  static std::shared_ptr<const siblings> of_child(const std::shared_ptr<const siblings>& parent,
                                                  const std::string& name) {
    return parent ? std::make_shared<siblings>(parent->key_ + name) : nullptr;
  }

  /// Whether the calling thread may be driving another of them too, and so must not wait for it.
  [[nodiscard]] bool may_share_this_thread() const {
    const std::vector<std::thread::id> all = makers();
    return all.size() > 1 &&
           (std::this_thread::get_id() != maker_ || std::count(all.begin(), all.end(), maker_) > 1);
  }

  [[nodiscard]] std::size_t count() const { return makers().size(); }

  void note_closing() const { ++all_->closing; }

  void note_closed() const { ++all_->closed; }

  /// The last rank frees memory on every rank's device, which waits for the kernels there. If this
  /// thread went on to a collective with that rank meanwhile, each would wait for the other.
  void await_closed(std::chrono::milliseconds timeout) const {
    if (count() < 2 || may_share_this_thread()) return;
    // The others may be keeping theirs for longer.
    constexpr std::chrono::milliseconds longest_wait_for_start = std::chrono::seconds(10);
    if (poll_until(std::min(timeout, longest_wait_for_start),
                   [&] { return all_->closing == count(); })) {
      poll_until(timeout, [&] { return all_->closed == count(); });
    }
  }

 private:
  struct shared {
    std::mutex mutex;
    std::vector<std::thread::id> makers;
    std::atomic<std::size_t> closing = 0;
    std::atomic<std::size_t> closed = 0;
  };

  [[nodiscard]] std::vector<std::thread::id> makers() const {
    const std::lock_guard lock(all_->mutex);
    return all_->makers;
  }

  std::string key_;
  std::thread::id maker_ = std::this_thread::get_id();
  std::shared_ptr<shared> all_;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
