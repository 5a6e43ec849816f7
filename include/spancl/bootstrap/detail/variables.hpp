#pragma once

// Reading the numbers that launchers put in the environment.

#include <spancl/core/detail/text.hpp>
#include <spancl/core/detail/variables.hpp>
#include <spancl/core/error.hpp>

#include <array>
#include <climits>
#include <optional>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

inline bool is_set(const char* name) { return name != nullptr && !read_variable(name).empty(); }

/// Variables that say the same thing, the best first. The rest are null.
using variable_names = std::array<const char*, 2>;

/// The first that is set, or else the last.
inline const char* first_set(const variable_names& names) {
  return is_set(names[0]) || names[1] == nullptr ? names[0] : names[1];
}

inline std::optional<int> parse_int(std::string_view text, int lowest, int highest) {
  const auto number = parse_integer<int>(text);
  return number >= lowest && number <= highest ? number : std::nullopt;
}

inline std::optional<int> int_variable(const char* name, int lowest, int highest = INT_MAX) {
  if (!is_set(name)) return std::nullopt;
  if (const auto number = parse_int(read_variable(name), lowest, highest)) return number;
  throw config_error(concat(name, " is ", quote(read_variable(name)),
                            "; set it to a whole number from ", lowest,
                            highest == INT_MAX ? " up" : concat(" to ", highest)));
}

}  // namespace SPANCL_NAMESPACE::detail
