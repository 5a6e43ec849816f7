#pragma once

#include <stdexcept>
#include <string>

namespace spancl::inline v1 {

/// The base of every exception that the library throws.
class error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A call was refused before it did anything. The communicator stays usable.
class argument_error : public error {
 public:
  using error::error;
};

/// A config, a config file or the launcher's environment is wrong.
class config_error : public error {
 public:
  using error::error;
};

/// NCCL, CUDA, MPI or a store failed, or the communicator had failed earlier.
class backend_error : public error {
 public:
  /// `code` is the status that the failing library returned, if there is one.
  explicit backend_error(const std::string& message, int code = 0) : error(message), code_(code) {}

  /// The `ncclResult_t`, `cudaError_t`, MPI error class or `errno` that the message names, or 0.
  [[nodiscard]] int code() const noexcept { return code_; }

 private:
  int code_;
};

/// A wait reached its deadline.
class timeout_error : public error {
 public:
  using error::error;
};

/// The ranks disagree about a call, or about the job that they are starting.
class mismatch_error : public error {
 public:
  using error::error;
};

}  // namespace spancl::inline v1
