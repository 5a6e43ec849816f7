#pragma once

#include <spancl/core/error.hpp>
#include <spancl/core/observer.hpp>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

namespace SPANCL_NAMESPACE {

/// What the watchdog notices, wherever the program waits.
enum class watch : std::uint8_t {
  off,         ///< Nothing. The library's own waits still have their deadline.
  calls,       ///< A rank that is behind, is gone, or has made another call. It makes no CUDA call.
  completion,  ///< Also work that does not finish though all ranks agree. Each call records an
               ///< event.
};

/// What happens when the job hangs.
enum class on_hang : std::uint8_t {
  report,     ///< Prints why on standard error. The job goes on if the late rank comes.
  terminate,  ///< Prints why, and ends the process with a failure status.
};

/// What a communicator is called and how it fails. Children inherit all but the name.
struct options {
  /// Appears in messages, and selects the group's config.
  std::string name = "world";
  /// The limit on creation, each blocking call and teardown. `SPANCL_TIMEOUT` overrides it.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  /// Compares each collective across ranks before launch. Must be equal on all ranks.
  /// `SPANCL_CHECK` overrides it.
  bool checked = false;
  /// What the watchdog notices once the timeout has passed. `SPANCL_WATCH` overrides it.
  spancl::watch watch = spancl::watch::calls;
  /// What it does then. `SPANCL_ON_HANG` overrides it.
  spancl::on_hang on_hang = spancl::on_hang::report;
  /// Hears of each call, if it is set. `SPANCL_TRACE` adds one that writes a trace file.
  std::shared_ptr<call_observer> observer{};
};

}  // namespace SPANCL_NAMESPACE
