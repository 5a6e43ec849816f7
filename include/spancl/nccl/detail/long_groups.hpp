#pragma once

// NCCL cuts a long group into kernels, at a point that depends on this rank's sizes. Before 2.29.7
// it starts each kernel at its first peer again, so ranks that have several transfers with each
// peer can wait for each other in a circle. A group is safe if it fits one kernel, or is one pass:
// one transfer for each peer and direction. With two ranks there is no circle.

#include <spancl/core/detail/call.hpp>
#include <spancl/nccl/detail/namespace.hpp>

#include <limits>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Cuts composed transfers into launches that are safe. Its answers rest only on what all ranks
/// share, so all cut alike.
class long_group_cutter {
 public:
  long_group_cutter(int nccl_version, int ranks)
      : is_needed_(nccl_version < NCCL_VERSION(2, 29, 7) && ranks > 2),
        share_of_pass_(ranks / room) {}

  [[nodiscard]] int passes_per_launch(const call& c) const {
    if (!cuts(c)) return std::numeric_limits<int>::max();
    const double fitting = (1 - share_of_bytes(c)) / share_of_pass_;
    return fitting < 1 ? 1 : static_cast<int>(fitting);
  }

  void begin_batch() noexcept {
    launch_ = 0;
    filled_ = 0;
  }

  /// Which of the batch's launches takes these passes of `c`.
  int launch_for(const call& c, int passes) {
    if (!cuts(c)) return 0;
    const double share = share_of_bytes(c) + (passes * share_of_pass_);
    if (filled_ != 0 && filled_ + share > 1) {
      ++launch_;
      filled_ = 0;
    }
    filled_ += share;
    return launch_;
  }

 private:
  // A kernel has room for 254 work batches, less one for each of up to 64 channels. A peer takes
  // one, and one more for each 16 KiB at worst.
  static constexpr double room = 190;

  /// Only these calls have several passes, and a count that covers all ranks.
  [[nodiscard]] bool cuts(const call& c) const {
    return is_needed_ && is_any(c.kind, operation::dispatch, operation::combine);
  }

  static double share_of_bytes(const call& c) {
    return static_cast<double>(c.count) * c.type.size / 16384 / room;
  }

  bool is_needed_;
  double share_of_pass_;
  int launch_ = 0;
  double filled_ = 0;  // the share of that launch that is taken
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
