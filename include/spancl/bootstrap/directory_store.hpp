#pragma once

#include <spancl/core/error.hpp>
#include <spancl/core/store.hpp>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE {
namespace detail {
class store_folder;
}

/// A store in a directory that every rank can reach.
///
/// `flock` must work between the ranks' hosts, which it does not with Lustre's `localflock`. The
/// store keeps its files in a folder of its own that only this user can enter. The last process to
/// let go of the store removes that folder, or else the next run with the same job name does.
/// Waiting polls, and slows down to four looks a second.
class directory_store final : public store {
 public:
  /// Opens the store of `job` in `directory`, which must exist.
  ///
  /// `job` is any text that is the same on all ranks and that no other running job uses, such as
  /// the scheduler's job id. A rerun may use it again.
  SPANCL_DETAIL_ENTRY directory_store(std::string_view directory, std::string_view job);
  SPANCL_DETAIL_ENTRY ~directory_store() override;

  SPANCL_DETAIL_ENTRY void set(std::string_view key, std::string_view value) override;
  SPANCL_DETAIL_ENTRY std::optional<std::string> get(std::string_view key,
                                                     std::chrono::milliseconds wait) override;
  SPANCL_DETAIL_ENTRY std::int64_t add(std::string_view key, std::int64_t amount) override;
  SPANCL_DETAIL_ENTRY void erase(std::string_view key) override;

 private:
  std::unique_ptr<detail::store_folder> folder_;
};

}  // namespace SPANCL_NAMESPACE

#ifndef SPANCL_SEPARATE_COMPILATION
#include <spancl/bootstrap/detail/directory_store.ipp>
#endif
