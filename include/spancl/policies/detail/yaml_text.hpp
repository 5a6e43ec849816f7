#pragma once

// From a config file's bytes to text that yaml-cpp reads reliably, and from its scalars to values.

#include <spancl/core/detail/text.hpp>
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

/// A config file's text, which yaml-cpp decodes. It first has its lines ended with LF alone, and
/// control characters refused: yaml-cpp takes a lone CR for part of a comment, and some control
/// characters for the end of the file, and so would skip settings.
class source {
 public:
  source(std::string_view raw, std::string_view file) {
    for (const std::string_view mark : {"\xEF\xBB\xBF", "\xFF\xFE", "\xFE\xFF"}) {
      if (!bytes_.empty() || !raw.starts_with(mark)) continue;
      bytes_ = mark;
      while (raw.starts_with(mark)) raw.remove_prefix(mark.size());
    }
    width_ = bytes_.size() == 2 ? 2 : 1;
    if (raw.size() % width_ != 0) refuse({.file = file}, "the UTF-16 text is cut short");
    for (; !raw.empty(); raw.remove_prefix(width_)) take(raw, file);
  }

  /// The text in the file's encoding, with `ascii` after it.
  [[nodiscard]] std::string bytes_with(std::string_view ascii) const {
    std::string all = bytes_;
    for (const char letter : ascii) all += spelling_of(letter);
    return all;
  }

  /// The text for messages. In UTF-16, what is not ASCII is a question mark here.
  [[nodiscard]] std::string_view outline() const { return outline_; }

 private:
  [[nodiscard]] bool is_big_endian() const { return bytes_.starts_with('\xFE'); }

  [[nodiscard]] std::string spelling_of(char ascii) const {
    std::string unit(width_, '\0');
    unit[width_ == 2 && is_big_endian() ? 1 : 0] = ascii;
    return unit;
  }

  void take(std::string_view rest, std::string_view file) {
    if (rest.starts_with(spelling_of('\r') + spelling_of('\n'))) return;
    const std::string_view unit = rest.substr(0, width_);
    char letter = unit[width_ == 2 && is_big_endian() ? 1 : 0];
    if (unit != spelling_of(letter)) letter = '?';
    if (letter == '\r') letter = '\n';
    const int code = static_cast<unsigned char>(letter);
    if (code < ' ' && letter != '\n' && letter != '\t') {
      const auto line = static_cast<int>(std::count(outline_.begin(), outline_.end(), '\n')) + 1;
      refuse({.file = file, .line = line},
             concat("found the control character ", code, "; save the file as UTF-8 text"));
    }
    // yaml-cpp loses whatever follows half of a surrogate pair, so that must not be a line's end.
    const bool follows_half =
        width_ == 2 && (bytes_[bytes_.size() - (is_big_endian() ? 2 : 1)] & 0xFC) == 0xD8;
    if (letter == '\n' && follows_half) bytes_.resize(bytes_.size() - 2);
    outline_ += letter;
    bytes_ += letter == '\n' ? spelling_of(letter) : std::string(unit);
  }

  std::string bytes_;
  std::string outline_;
  std::size_t width_ = 1;  // of a code unit
};

/// The name of a character in `text` that comes from pasting and that nobody means, or nothing.
inline std::string_view pasted_character(std::string_view text) {
  const auto has = [text](std::string_view part) { return text.find(part) != std::string::npos; };
  if (has("\xC2\xA0")) return "a no-break space";
  if (has("\xE2\x80\x8B")) return "a zero-width space";
  if (has("\xEF\xBB\xBF")) return "a byte-order mark";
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

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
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
