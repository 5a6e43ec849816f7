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
    is_stopped_ = std::make_shared<std::atomic<bool>>();
    shares_ = true;
  }

  void pass_on_to(resource_sharing& child) const {
    if (shares_) child.is_stopped_ = is_stopped_;
  }

  void note_stop() const noexcept {
    if (is_stopped_) *is_stopped_ = true;
  }

  void leave() noexcept { is_stopped_.reset(); }

  [[nodiscard]] bool is_stopped() const noexcept { return is_stopped_ && *is_stopped_; }
  [[nodiscard]] bool has_partners() const noexcept { return is_stopped_.use_count() > 1; }

 private:
  std::shared_ptr<std::atomic<bool>> is_stopped_;  // one for all partners
  bool shares_ = false;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
