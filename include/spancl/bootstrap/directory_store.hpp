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

/// A store in a directory that every rank can reach, on a file system where `flock` works between
/// them. It keeps its files in a folder of its own that only this user can enter, and the last
/// process to let go of the store removes that folder.
class directory_store final : public store {
 public:
  /// `directory` must exist. `job` is any text that is equal on all ranks and that no other job
  /// running at the same time uses, such as the scheduler's job id. A rerun may use it again.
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
