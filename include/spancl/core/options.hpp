#pragma once

#include <spancl/core/detail/std_parts.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>

#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

namespace spancl::inline v1 {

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

namespace detail {

/// The variable's value; empty if it is not set.
inline std::string_view read_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

/// Reads "30" or "0.5" by hand, because strtod follows the locale's decimal mark.
[[gnu::cold, gnu::noinline]] inline std::chrono::milliseconds parse_timeout(
    std::string_view seconds) {
  constexpr std::int64_t longest = std::int64_t{1} << 50;
  std::int64_t whole = 0;
  std::int64_t fraction = 0;
  std::int64_t place = 0;
  bool is_fraction = false;
  bool is_valid = true;
  for (const char digit : seconds) {
    if (digit == '.' && !is_fraction) {
      is_fraction = true;
      place = 100;
    } else if (digit < '0' || digit > '9') {
      is_valid = false;
    } else if (is_fraction) {
      fraction += (digit - '0') * place;
      place /= 10;
    } else if (whole < longest / 1000) {
      whole = (whole * 10) + (digit - '0');
    }
  }
  const std::chrono::milliseconds timeout((whole * 1000) + fraction);
  if (!is_valid || timeout.count() == 0) {
    throw config_error(concat("SPANCL_TIMEOUT is ", quote(seconds),
                              ", but must be a number of seconds from 0.001, such as 30"));
  }
  return timeout;
}

/// `given`, checked, with the environment's overrides.
[[gnu::cold, gnu::noinline]] inline options effective_options(options given) {
  if (given.timeout.count() <= 0) {
    throw argument_error(concat("the timeout of ", quote(given.name), " is ", given.timeout,
                                ", but must be positive"));
  }
  if (const auto timeout = read_variable("SPANCL_TIMEOUT"); !timeout.empty()) {
    given.timeout = parse_timeout(timeout);
  }
  if (const auto check = read_variable("SPANCL_CHECK"); !check.empty()) {
    if (check != "0" && check != "1") {
      throw config_error(concat("SPANCL_CHECK is ", quote(check), ", but must be 0 or 1"));
    }
    given.checked = check == "1";
  }
  return given;
}

}  // namespace detail
}  // namespace spancl::inline v1
