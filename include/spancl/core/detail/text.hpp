#pragma once

// Text from and to numbers, without <sstream> or <format>, which are slow to compile or missing.

#include <spancl/core/any_count.hpp>

#include <array>
#include <charconv>
#include <chrono>
#include <cinttypes>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

inline const char* without_folder(const char* path) {
  const char* slash = std::strrchr(path, '/');
  return slash != nullptr ? slash + 1 : path;
}

/// One part of a message. Erasing its type keeps each `concat` small, and so quick to compile.
class piece {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  piece(const char* text) : text_(text) {}
  piece(std::string_view text) : form_(form::text), text_(text.data()), number_(text.size()) {}
  piece(const std::string& text) : form_(form::text), text_(text.data()), number_(text.size()) {}

  template <std::integral Number>
  piece(Number number)
      : form_(std::is_signed_v<Number> ? form::signed_number : form::unsigned_number),
        number_(static_cast<std::uint64_t>(+number)) {
    static_assert(!std::same_as<Number, char>, "pass a character as a string");
  }

  piece(any_count count)
      : form_(count.is_negative() ? form::signed_number : form::unsigned_number),
        number_(count.value()) {}
  /// "250 ms" or "30 s".
  piece(std::chrono::milliseconds time)
      : form_(form::time), number_(static_cast<std::uint64_t>(time.count())) {}

  /// "moe.cu:88", without the folder.
  piece(const std::source_location& where)
      : form_(form::place), text_(where.file_name()), number_(where.line()) {}
  // NOLINTEND(google-explicit-constructor)

  [[gnu::noinline]] void append_to(std::string& message) const {
    if (form_ == form::c_string || form_ == form::text) {
      message.append(text_, form_ == form::text ? number_ : std::strlen(text_));
      return;
    }
    if (form_ == form::place) message.append(without_folder(text_)).append(":");
    const auto value = static_cast<std::int64_t>(number_);
    const bool is_seconds = form_ == form::time && value % 1000 == 0;
    std::array<char, 24> digits{};
    static_cast<void>(form_ == form::unsigned_number
                          ? std::snprintf(digits.data(), digits.size(), "%" PRIu64, number_)
                          : std::snprintf(digits.data(), digits.size(), "%" PRId64,
                                          is_seconds ? value / 1000 : value));
    message += digits.data();
    if (form_ == form::time) message += is_seconds ? " s" : " ms";
  }

 private:
  enum class form : std::uint8_t { c_string, text, signed_number, unsigned_number, time, place };

  form form_ = form::c_string;
  const char* text_ = "";
  std::uint64_t number_ = 0;
};

[[gnu::noinline]] inline std::string concat_pieces(std::initializer_list<piece> pieces) {
  std::string text;
  for (const piece& one : pieces) one.append_to(text);
  return text;
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  return concat_pieces({parts...});
}

/// Escapes what would end the quotation or the line.
[[gnu::noinline]] inline std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    std::array<char, 5> part{letter};
    if (letter == '"' || letter == '\\' || letter == '\n') {
      part = {'\\', letter == '\n' ? 'n' : letter};
    } else if (code < ' ' || code == 0x7f) {
      static_cast<void>(std::snprintf(part.data(), part.size(), "\\x%02x", code));
    }
    quoted += part.data();
  }
  return quoted += '"';
}

/// The end of the refusal of a time limit. A longer type's `max()` overflows on the way here.
inline std::string must_be_positive(std::chrono::milliseconds limit) {
  return concat(" is ", limit, ", but must be positive; for no limit use milliseconds::max()");
}

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

/// "2, 1, 3", cut short so that a large job still gives a readable message.
template <class Range>
std::string join(const Range& items, std::size_t limit = 32) {
  std::string text;
  std::size_t seen = 0;
  for (const auto& item : items) {
    if (seen++ >= limit) continue;
    if (seen > 1) text += ", ";
    piece(item).append_to(text);
  }
  return seen > limit ? concat(text, " and ", seen - limit, " more") : text;
}

/// "rank 1" or "ranks 1, 3".
inline std::string name_ranks(std::span<const int> ranks) {
  return concat(ranks.size() == 1 ? "rank " : "ranks ", join(ranks));
}

/// The number that all of `text` spells, if it fits.
template <std::integral Integer>
std::optional<Integer> parse_integer(std::string_view text, int base = 10) {
  Integer number = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, status] = std::from_chars(text.data(), end, number, base);
  return status == std::errc{} && stop == end ? std::optional(number) : std::nullopt;
}

}  // namespace SPANCL_NAMESPACE::detail
