#pragma once

#include <spancl/core/detail/macros.hpp>

#include <stdexcept>
#include <string>

namespace SPANCL_NAMESPACE {

// They are visible so that one shared object can catch what another throws.

/// The base of every exception that the library throws.
///
/// Exceptions from your own callbacks, policies and stores pass through unchanged, and so does
/// `std::bad_alloc` from the library's small allocations. Any exception that leaves a `grouped`
/// body fails the communicators that had work in it.
class [[gnu::visibility("default")]] error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// This rank's call was refused before it did anything. The communicator stays usable, unless
/// that drops a group which holds its work, or another thread was inside a call on it.
class [[gnu::visibility("default")]] argument_error : public error {
 public:
  using error::error;
};

/// A config, a config file or the launcher's environment is wrong.
class [[gnu::visibility("default")]] config_error : public error {
 public:
  using error::error;
};

/// NCCL, CUDA, MPI or a store failed, or the communicator had failed earlier. The communicator's
/// `failed()` tells whether it can still be used.
class [[gnu::visibility("default")]] backend_error : public error {
 public:
  /// Makes the error. `code` is the status that the failing library returned, if there is one.
  explicit backend_error(const std::string& message, int code = 0) : error(message), code_(code) {}

  /// Returns the `ncclResult_t`, `cudaError_t`, MPI error class or `errno` that the message names.
  /// It is 0 if there is none.
  [[nodiscard]] int code() const noexcept { return code_; }

 private:
  int code_;
};

/// A wait reached its deadline. The communicator has failed, unless the wait was `new_group`'s.
class [[gnu::visibility("default")]] timeout_error : public error {
 public:
  using error::error;
};

/// The ranks disagree about a call, or about the job that they are starting.
///
/// The communicator has failed, unless checked mode found it before anything was launched.
class [[gnu::visibility("default")]] mismatch_error : public error {
 public:
  using error::error;
};

}  // namespace SPANCL_NAMESPACE
