#pragma once

// From a config file's bytes to text that yaml-cpp reads reliably, and from its scalars to values.

#include <spancl/core/detail/text.hpp>
#include <spancl/core/detail/transcoder.hpp>
#include <spancl/core/error.hpp>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail::yaml {

inline constexpr std::size_t max_file_bytes = std::size_t{1} << 20U;
inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

/// What a message points at.
struct place {
  std::string_view file;
  int line = 0;
  std::optional<std::string_view> group = std::nullopt;
};

[[noreturn]] inline void refuse(const place& at, std::string_view why) {
  const std::string line = at.line > 0 ? concat(":", at.line) : "";
  const std::string group = at.group ? concat("group ", quote(*at.group), ": ") : "";
  throw config_error(concat(at.file, line, ": ", group, why));
}

/// Stops at the limit instead of asking for the size, so that pipes work and endless files end.
inline std::string read_bytes(const std::string& path) {
  const auto fail = [&path] {
    const std::string reason = std::generic_category().message(errno);
    throw config_error(concat("cannot read the config file ", quote(path), ": ", reason));
  };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             &std::fclose);
  if (!file) fail();
  std::string bytes(max_file_bytes + 1, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  if (std::ferror(file.get()) != 0) fail();
  if (bytes.size() > max_file_bytes) refuse({.file = path}, "the file is over the limit of 1 MiB");
  return bytes;
}

/// Half of a surrogate pair becomes U+FFFD, but is left out at the end of a line, where an editor
/// leaves one when it deletes half of a character.
inline std::string from_utf16(std::string_view bytes, const text_encoding& order) {
  const std::string marked = transcoder(order, utf8)(bytes, "\xFF");  // no byte of UTF-8
  std::string text;
  for (std::size_t at = 0; at < marked.size(); ++at) {
    if (marked[at] != '\xFF') {
      text += marked[at];
    } else if (marked[at + 1] != '\r' && marked[at + 1] != '\n') {
      text += "\xEF\xBF\xBD";
    }
  }
  return text;
}

/// A config file as UTF-8, without byte-order marks: yaml-cpp takes a second one for part of a key.
inline std::string as_utf8(std::string bytes, std::string_view file) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    if (bytes.size() % 2 != 0) refuse({.file = file}, "the UTF-16 text is cut short");
    bytes = from_utf16(bytes, bytes.front() == '\xFF' ? utf16_little : utf16_big);
  }
  std::string_view text = bytes;
  while (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  return std::string(text);
}

/// Ends every line with LF alone, and refuses control characters. yaml-cpp would skip settings: it
/// takes a lone CR for part of a comment, and some control characters for the end of the file.
inline std::string with_plain_lines(std::string_view text, std::string_view file) {
  std::string plain;
  place at{.file = file, .line = 1};
  for (; !text.empty(); text.remove_prefix(1)) {
    if (text.starts_with("\r\n")) continue;
    const char letter = text.front() == '\r' ? '\n' : text.front();
    if (letter == '\n') {
      ++at.line;
    } else if (const int code = static_cast<unsigned char>(letter); code < ' ' && letter != '\t') {
      refuse(at, concat("found the control character ", code, "; save the file as UTF-8 text"));
    }
    plain += letter;
  }
  return plain;
}

inline std::string read_text(const std::string& path) {
  return with_plain_lines(as_utf8(read_bytes(path), path), path);
}

/// The name of a character in `text` that comes from pasting and that nobody means, or nothing.
inline std::string_view pasted_character(std::string_view text) {
  const auto has = [text](std::string_view part) { return text.find(part) != std::string::npos; };
  if (has("\xC2\xA0")) return "a no-break space";
  if (has("\xE2\x80\x8B")) return "a zero-width space";
  if (has(byte_order_mark)) return "a byte-order mark";
  if (text.starts_with("\xE2\x80\x9C") || text.starts_with("\xE2\x80\x98")) return "a curly quote";
  return {};
}

/// A common slip on `line`, or nothing.
inline std::string slip_in(std::string_view line) {
  line = line.substr(0, line.find('#'));
  const std::size_t indent = line.find_first_not_of(" \t");
  if (indent == std::string_view::npos) return {};
  if (line.find('\t') < indent) return "is indented with a tab; use spaces";
  if (line.substr(indent).starts_with("```")) return "is a Markdown fence; remove it";
  if (const std::string_view pasted = pasted_character(line); !pasted.empty()) {
    return concat("contains ", pasted, "; type it again");
  }
  const bool has_key = line.find(": ") != std::string_view::npos || line.ends_with(':');
  if (!has_key && line.find_first_of(":=") != std::string_view::npos) {
    return "needs a colon and a space after its key";
  }
  return {};
}

/// yaml-cpp calls most slips an "illegal map value", often on the line after. This names the last
/// one up to the line of the error.
inline std::string explain_syntax_error(std::string_view text, int error_line) {
  std::string cause = "; check this line and the one before";
  for (int line = 1; line <= error_line && !text.empty(); ++line) {
    const std::string_view content = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(content.size() + 1, text.size()));
    const std::string slip = slip_in(content);
    if (!slip.empty()) cause = concat("; line ", line, " ", slip);
  }
  return cause;
}

inline std::optional<bool> to_bool(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

/// As PyYAML reads it, so a bare 010 is octal; in quotes it is ten, as for Python's `int`.
inline std::optional<int> to_int(std::string_view text, bool quoted) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  if (text.empty() || text[0] < '0' || text[0] > '9') return std::nullopt;
  std::string digits(text);
  std::erase(digits, '_');
  int base = 10;
  if (!quoted && digits[0] == '0' && digits.find_first_not_of("01234567") == std::string::npos) {
    base = 8;
  }
  for (const auto& [prefix, radix] :
       {std::pair("0x", 16), std::pair("0o", 8), std::pair("0b", 2)}) {
    if (!text.starts_with(prefix)) continue;
    digits.erase(0, 2);
    base = radix;
  }
  if (digits.starts_with('-')) return std::nullopt;
  if (negative) digits.insert(digits.begin(), '-');
  return parse_integer<int>(digits, base);
}

/// The fewest letters to insert, delete or replace.
inline std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace SPANCL_NAMESPACE::detail::yaml
