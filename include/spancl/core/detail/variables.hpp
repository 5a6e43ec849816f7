#pragma once

#include <spancl/core/detail/macros.hpp>

#include <cstdlib>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

/// The variable's value; empty if it is not set.
inline std::string_view read_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

}  // namespace SPANCL_NAMESPACE::detail
