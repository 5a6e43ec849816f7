#pragma once

#include <spancl/core/error.hpp>

#include <chrono>
#include <string>

namespace SPANCL_NAMESPACE {

/// What a communicator is called and how it fails. Children inherit all but the name.
struct options {
  /// Appears in messages, and selects the group's config.
  std::string name = "world";
  /// The limit on creation, each blocking call and teardown. `SPANCL_TIMEOUT` overrides it.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  /// Compares each collective across ranks before launch. Must be equal on all ranks.
  /// `SPANCL_CHECK` overrides it.
  bool checked = false;
};

}  // namespace SPANCL_NAMESPACE
