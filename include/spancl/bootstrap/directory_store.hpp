#pragma once

#include <spancl/bootstrap/detail/forwarding_store.hpp>
#include <spancl/core/error.hpp>

#include <memory>
#include <string_view>

namespace SPANCL_NAMESPACE {

/// A store in a directory that every rank can reach.
///
/// `flock` must work between the ranks' hosts, which it does not with Lustre's `localflock`. The
/// store keeps its files in a folder of its own that only this user can enter. The last process to
/// let go of the store removes that folder, or else the next run with the same job name does.
/// Waiting polls, and slows down to four looks a second.
class directory_store final : public detail::bases::forwarding_store {
 public:
  /// Opens the store of `job` in `directory`, which must exist.
  ///
  /// `job` is any text that is the same on all ranks and that no other running job uses, such as
  /// the scheduler's job id. A rerun may use it again.
  SPANCL_DETAIL_ENTRY directory_store(std::string_view directory, std::string_view job);

 private:
  std::shared_ptr<store> target() override { return folder_; }

  std::shared_ptr<store> folder_;
};

}  // namespace SPANCL_NAMESPACE

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/bootstrap/detail/directory_store.ipp>
#endif
