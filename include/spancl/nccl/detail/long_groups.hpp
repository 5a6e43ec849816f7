#pragma once

// NCCL cuts a long group into kernels, at a point that depends on this rank's sizes. Before 2.29.7
// it starts each kernel at its first peer again, so ranks that have several transfers with each
// peer can wait for each other in a circle. Before 2.29.2 it can also batch a short group's
// transfers differently on each rank. What is safe is one pass: one transfer for each peer and
// direction. With two ranks there is no circle.

#include <spancl/core/detail/call.hpp>
#include <spancl/nccl/detail/versions.hpp>

#include <limits>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// Gives each pass of a composed call's transfers a launch of its own, where NCCL needs that. Its
/// answers rest only on what all ranks share, so all cut alike.
class long_group_cutter {
 public:
  long_group_cutter(int nccl_version, int ranks)
      : is_needed_(nccl_version < since::long_groups && ranks > 2) {}

  [[nodiscard]] int passes_per_launch() const {
    return is_needed_ ? 1 : std::numeric_limits<int>::max();
  }

  void begin_batch() noexcept { passes_ = 0; }

  /// Which of the batch's launches takes the next pass of `c`.
  int launch_for(const call& c) { return is_needed_ && is_made_of_transfers(c) ? passes_++ : 0; }

 private:
  bool is_needed_;
  int passes_ = 0;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
