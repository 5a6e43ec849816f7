#pragma once

// How the environment's variables override `options`.

#include <spancl/core/detail/variables.hpp>
#include <spancl/core/options.hpp>
#include <spancl/detail/trace/writer.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

/// Reads "30" or "0.5" as a whole number of milliseconds.
inline std::chrono::milliseconds parse_timeout(std::string_view seconds) {
  constexpr std::int64_t longest = std::int64_t{1} << 50;
  std::string digits(seconds);
  const std::size_t point = std::min(digits.find('.'), digits.size());
  digits.erase(point, 1);
  const bool is_valid = digits.find_first_not_of("0123456789") == std::string::npos;
  digits.resize(point + 3, '0');
  const std::chrono::milliseconds timeout(
      std::min(parse_integer<std::int64_t>(digits).value_or(longest), longest));
  if (!is_valid || timeout.count() == 0) {
    throw config_error(concat("SPANCL_TIMEOUT is ", quote(seconds),
                              ", but must be a number of seconds from 0.001, such as 30"));
  }
  return timeout;
}

/// If the variable is set, `value` becomes the index of its word among `words`.
template <class Value>
void override_with(const char* variable, std::initializer_list<std::string_view> words,
                   const char* allowed, Value& value) {
  const std::string_view word = read_variable(variable);
  if (word.empty()) return;
  const auto found = std::find(words.begin(), words.end(), word);
  if (found == words.end()) {
    throw config_error(concat(variable, " is ", quote(word), ", but must be ", allowed));
  }
  value = static_cast<Value>(found - words.begin());
}

/// `given`, checked, with the environment's overrides.
inline options effective_options(options given) {
  if (given.timeout.count() <= 0) {
    throw argument_error(
        concat("the timeout of ", quote(given.name), must_be_positive(given.timeout)));
  }
  if (const auto timeout = read_variable("SPANCL_TIMEOUT"); !timeout.empty()) {
    given.timeout = parse_timeout(timeout);
  }
  int checks = given.check_nan ? 2 : static_cast<int>(given.checked);
  override_with("SPANCL_CHECK", {"0", "1", "nan"}, "0, 1 or nan", checks);
  given.checked = checks != 0;
  given.check_nan = checks == 2 || (given.checked && given.check_nan);
  override_with("SPANCL_WATCH", {"off", "calls", "completion"}, "off, calls or completion",
                given.watch);
  override_with("SPANCL_ON_HANG", {"report", "terminate"}, "report or terminate", given.on_hang);
  if (const auto folder = read_variable("SPANCL_TRACE"); !folder.empty()) make_trace_folder(folder);
  return given;
}

}  // namespace SPANCL_NAMESPACE::detail
