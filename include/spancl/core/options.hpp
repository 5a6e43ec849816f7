#pragma once

#include <spancl/core/error.hpp>
#include <spancl/core/observer.hpp>

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

namespace SPANCL_NAMESPACE {

/// Which hangs the watchdog notices, wherever the program is waiting.
enum class watch : std::uint8_t {
  /// It notices nothing, and does not compare the ranks' calls. The library's own waits still have
  /// their deadline.
  off,
  /// It notices a rank that is behind, is gone or has made another call. This adds nothing to the
  /// cost of a call, and the watchdog never calls CUDA.
  calls,
  /// It also notices work that does not finish though all ranks agree, and watches the replays of a
  /// `graph`. Each call then takes the slower path, and records an event.
  completion,
};

/// What the watchdog does when the job hangs, or its ranks' calls differ.
enum class on_hang : std::uint8_t {
  report,     ///< It prints why on standard error. The job goes on if the late rank comes.
  terminate,  ///< It prints why, and ends the job's processes with status 1. No destructor runs.
};

/// A communicator's name, and how it detects and reports faults. Children inherit all but the name.
///
/// A variable that overrides a field and has a bad value is a `config_error`.
struct options {
  /// The name that appears in messages, and that selects the group's config.
  std::string name = "world";
  /// The limit on making the communicator, on each blocking call and on teardown. `SPANCL_TIMEOUT`,
  /// in seconds, overrides it.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  /// Whether the ranks compare each call before it is launched, and throw `mismatch_error` if they
  /// differ. It must be the same on all ranks. `SPANCL_CHECK`, as 0, 1 or nan, overrides it.
  bool checked = false;
  /// Which hangs the watchdog notices once the timeout has passed. `SPANCL_WATCH` overrides it.
  spancl::watch watch = spancl::watch::calls;
  /// What the watchdog does about a hang. `SPANCL_ON_HANG` overrides it.
  spancl::on_hang on_hang = spancl::on_hang::report;
  /// An observer that is told of each call, or null.
  std::shared_ptr<call_observer> observer{};
  /// Whether a call is refused if its floating-point input has a NaN. It implies `checked`, and
  /// each such call waits for its stream. `SPANCL_CHECK=nan` turns it on, and 0 off.
  bool check_nan = false;
};

}  // namespace SPANCL_NAMESPACE
