#pragma once

#include <spancl/nccl/detail/namespace.hpp>

#include <atomic>
#include <memory>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// With `split_share`, a communicator and its children use the same resources of NCCL's, and
/// stopping one stops them all.
class resource_sharing {
 public:
  void share_with_children() {
    common_ = std::make_shared<common>();
    shares_ = true;
  }

  void pass_on_to(resource_sharing& child) const {
    if (!shares_) return;
    common_->has_had_partners = true;
    child.common_ = common_;
  }

  void note_stop() const noexcept {
    if (common_) common_->is_stopped = true;
  }

  [[nodiscard]] bool is_stopped() const noexcept { return common_ && common_->is_stopped; }
  [[nodiscard]] bool has_had_partners() const noexcept {
    return common_ && common_->has_had_partners;
  }

 private:
  struct common {
    std::atomic<bool> is_stopped = false;
    std::atomic<bool> has_had_partners = false;
  };

  std::shared_ptr<common> common_;  // one for all partners
  bool shares_ = false;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
