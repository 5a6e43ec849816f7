#include "ptx/tokens.hpp"

#include "ptx/ptx.hpp"

#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

namespace sim::ptx {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_in_name(char letter) {
  return is_digit(letter) || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         letter == '_' || letter == '$' || letter == '%';
}

std::size_t token_length(std::string_view text) {
  if (text.empty()) return 0;
  if (text[0] == '"') return std::min(text.find('"', 1), text.size() - 1) + 1;
  if (!is_in_name(text[0]) && text[0] != '.') return 1;
  std::size_t length = 1;
  while (length < text.size()) {
    if (is_in_name(text[length]) || (text[length] == '.' && is_digit(text[0]))) {
      ++length;
    } else if (text.substr(length).starts_with("::")) {
      length += 2;
    } else {
      break;
    }
  }
  return length;
}

[[noreturn]] void unexpected(std::string_view token) {
  throw fault("has PTX that the simulator cannot read, at `" + std::string(token) + "`");
}

template <class Number, class... Base>
Number parsed(std::string_view text, Base... base) {
  Number value{};
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value, base...);
  if (error != std::errc() || stop != end) unexpected(text);
  return value;
}

// The lower-case letter after a leading zero, as in 0x1f and 0f3F800000.
int radix_letter(std::string_view text) {
  return text.size() > 2 && text[0] == '0' ? text[1] | ' ' : 0;
}

}  // namespace

bool tokens::at_number() const {
  return !current_.empty() && (is_digit(current_[0]) || current_[0] == '-');
}

void tokens::skip_blanks() {
  const auto pass = [&](std::string_view end) {
    rest_.remove_prefix(std::min(rest_.find(end), rest_.size() - end.size()) + end.size());
  };
  while (!rest_.empty()) {
    if (static_cast<unsigned char>(rest_[0]) <= ' ') {
      rest_.remove_prefix(1);
    } else if (rest_.starts_with("/*")) {
      pass("*/");
    } else if (rest_.starts_with("//") || rest_.starts_with(".loc\t") ||
               rest_.starts_with(".loc ") || rest_.starts_with(".file")) {
      pass("\n");  // the two directives say where the source is, and have no semicolon
    } else {
      return;
    }
  }
}

std::string_view tokens::next() {
  skip_blanks();
  const std::string_view following = rest_.substr(0, token_length(rest_));
  rest_.remove_prefix(following.size());
  return std::exchange(current_, following);
}

bool tokens::take(std::string_view token) {
  if (current_ != token) return false;
  next();
  return true;
}

void tokens::expect(std::string_view token) {
  if (!take(token)) unexpected(current_);
}

std::uint64_t tokens::integer() {
  if (take("-")) return 0 - integer();
  std::string_view text = next();
  if (text.ends_with('U')) text.remove_suffix(1);
  if (radix_letter(text) == 'x') return parsed<std::uint64_t>(text.substr(2), 16);
  if (radix_letter(text) == 'b') return parsed<std::uint64_t>(text.substr(2), 2);
  return parsed<std::uint64_t>(text, text.starts_with('0') ? 8 : 10);
}

std::uint64_t tokens::literal(unsigned float_bits) {
  const bool negative = take("-");
  const int letter = radix_letter(current_);
  if (letter != 'f' && letter != 'd' && current_.find('.') == std::string_view::npos) {
    return negative ? 0 - integer() : integer();
  }
  const std::string_view text = next();
  double value = 0;
  if (letter == 'f' || letter == 'd') {
    const auto bits = parsed<std::uint64_t>(text.substr(2), 16);
    // A conversion could change a NaN.
    if (!negative && (letter == 'd') == (float_bits == 64)) return bits;
    value = letter == 'd' ? std::bit_cast<double>(bits)
                          : std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  } else {
    value = parsed<double>(text);
  }
  if (negative) value = -value;
  return float_bits == 64 ? std::bit_cast<std::uint64_t>(value)
                          : std::bit_cast<std::uint32_t>(static_cast<float>(value));
}

std::string_view tokens::skip_past(std::string_view token) {
  const char* const start = current_.data();
  while (!current_.empty() && current_ != token) next();
  const std::string_view passed(start, current_.data());
  expect(token);
  return passed;
}

void tokens::skip_block() {
  expect("{");
  for (int depth = 1; depth > 0;) {
    const std::string_view token = next();
    if (token.empty()) unexpected(token);
    if (token == "{") ++depth;
    if (token == "}") --depth;
  }
}

}  // namespace sim::ptx
