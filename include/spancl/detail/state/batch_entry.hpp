#pragma once

#include <spancl/detail/state/buffer_log.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

class communicator_state;

/// A communicator's place in the open batch. It is kept here so that a batch allocates nothing, and
/// only the batch changes it.
class batch_entry {
 public:
  batch_entry() {
    constexpr std::size_t usual_transfers = 16;
    sends_to_itself_.reserve(usual_transfers);
    receives_from_itself_.reserve(usual_transfers);
    written_.resize(2 * buffer_log::usual_uses);
  }

  [[nodiscard]] bool is_member() const noexcept { return is_member_; }
  /// Its calls there are recorded but not launched. Any thread may ask this and the next.
  [[nodiscard]] bool is_open() const noexcept { return is_open_; }
  [[nodiscard]] bool has_work() const noexcept { return has_work_; }

  /// For the fast path. False if the batch needs to hear more of the call.
  [[nodiscard, SPANCL_DETAIL_INLINE]] bool try_add(const call& c, input in, output out) noexcept {
    if (!buffers.try_add(c, in, out)) return false;
    has_work_.store(true, std::memory_order_relaxed);
    return true;
  }

  /// It is open to the fast path, unless a capture or an overlap needs to hear of each call.
  buffer_log buffers;
  /// Checked mode's looks at data, which the body may write until it ends. Each may throw.
  std::vector<std::function<void()>> last_checks;

 private:
  friend class batch_share;
  friend class open_batch;

  std::shared_ptr<communicator_state> next_;  // the list also keeps its members from closing
  bool is_member_ = false;
  std::atomic<bool> is_open_ = false;
  std::atomic<bool> has_work_ = false;
  std::vector<std::size_t> sends_to_itself_;  // indices into `buffers`
  std::vector<std::size_t> receives_from_itself_;
  std::vector<byte_range> written_;  // room for sorting
  // For a batch that starts here. Its size follows the standard library's, which debug modes grow.
  alignas(std::max_align_t) std::array<std::byte, 14 * sizeof(std::vector<int>)> room_{};
};

}  // namespace SPANCL_NAMESPACE::detail
