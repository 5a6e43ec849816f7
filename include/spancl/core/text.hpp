#pragma once

// Message building without <sstream> or <format>, which are slow to compile or missing.

#include <chrono>
#include <concepts>
#include <cstddef>
#include <source_location>
#include <span>
#include <string>
#include <string_view>

namespace spancl::inline v1::detail {

inline void append(std::string& text, std::string_view part) { text += part; }

template <std::integral Number>
void append(std::string& text, Number number) {
  static_assert(!std::same_as<Number, char>, "pass a character as a string");
  text += std::to_string(number);
}

/// "250 ms" or "30 s".
inline void append(std::string& text, std::chrono::milliseconds time) {
  const bool whole_seconds = time.count() % 1000 == 0;
  text += std::to_string(whole_seconds ? time.count() / 1000 : time.count());
  text += whole_seconds ? " s" : " ms";
}

/// "moe.cu:88", without the folder.
inline void append(std::string& text, const std::source_location& where) {
  const std::string_view path = where.file_name();
  text += path.substr(path.find_last_of('/') + 1);
  text += ':';
  text += std::to_string(where.line());
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (detail::append(text, parts), ...);
  return text;
}

inline std::string quote(std::string_view text) { return concat("\"", text, "\""); }

/// "2, 1, 3", cut short so that a large job still gives a readable message.
template <class Range>
std::string join(const Range& items, std::size_t limit = 32) {
  std::string text;
  std::size_t seen = 0;
  for (const auto& item : items) {
    if (seen++ >= limit) continue;
    if (seen > 1) text += ", ";
    detail::append(text, item);
  }
  return seen > limit ? concat(text, " and ", seen - limit, " more") : text;
}

/// "rank 1" or "ranks 1, 3".
inline std::string name_ranks(std::span<const int> ranks) {
  return concat(ranks.size() == 1 ? "rank " : "ranks ", join(ranks));
}

}  // namespace spancl::inline v1::detail
