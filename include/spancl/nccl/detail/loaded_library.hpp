#pragma once

#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>
#include <spancl/nccl/detail/versions.hpp>

#include <dlfcn.h>

#include <string>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// A file that `dlopen` has opened as NCCL. It is never closed, since NCCL cannot be unloaded.
class loaded_library {
 public:
  /// Throws `backend_error` unless it is an NCCL that the library supports.
  explicit loaded_library(const std::string& path)
      : path_(path), handle_(::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) refuse(::dlerror());
    static_cast<void>(require<decltype(&ncclGetVersion)>("ncclGetVersion")(&version_));
    if (version_ < since::supported || version_ >= NCCL_VERSION(3, 0, 0)) {
      refuse(concat("it is version ", version_name(version_), ", but spancl needs ",
                    version_name(since::supported), " or a later 2.x"));
    }
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] int version() const { return version_; }

  /// Whether `path` names the same file. Asking loads nothing.
  [[nodiscard]] bool is_at(const std::string& path) const {
    return ::dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD) == handle_;
  }

  /// Null if it lacks that function.
  template <class Pointer>
  [[nodiscard]] Pointer find(const char* name) const {
    return reinterpret_cast<Pointer>(::dlsym(handle_, name));
  }

  template <class Pointer>
  [[nodiscard]] Pointer require(const char* name) const {
    const auto found = find<Pointer>(name);
    if (found == nullptr) refuse(concat("it has no function ", name));
    return found;
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const {
    throw backend_error(concat("cannot load NCCL from ", quote(path_), ": ", cause));
  }

  std::string path_;
  void* handle_;
  int version_ = 0;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
