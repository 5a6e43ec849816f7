#pragma once

#include <spancl/detail/compare/summary.hpp>
#include <spancl/nccl/detail/namespace.hpp>

#include <algorithm>
#include <vector>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// What is known of the connections and windows that NCCL has made for a communicator. It connects
/// on first use, and in blocking mode waits there for the other ranks.
class known_connections {
 public:
  /// Whether a blocking form like `c` has run, and so has its connections.
  [[nodiscard]] bool has_run(const call& c) const {
    return std::find(forms_.begin(), forms_.end(), form_of(c)) != forms_.end();
  }
  void note_run(const call& c) { forms_.push_back(form_of(c)); }

  /// The history does not count the transfers in collectives, graphs, a warm-up or raw calls.
  [[nodiscard]] bool may_have_unseen_transfers() const { return has_unseen_transfers_; }
  void note_unseen_transfers() { has_unseen_transfers_ = true; }

  [[nodiscard]] bool has_had_window() const { return has_had_window_; }
  void note_window() { has_had_window_ = true; }

 private:
  static call_summary form_of(const call& c) {
    call_summary form = call_summary::of(c);
    form.count = 0;
    form.label = label_id::none;
    return form;
  }

  std::vector<call_summary> forms_;
  bool has_unseen_transfers_ = false;
  bool has_had_window_ = false;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
