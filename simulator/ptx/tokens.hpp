// PTX text as tokens: names, numbers, `.directives` and single marks.
#pragma once

#include <cstdint>
#include <string_view>

namespace sim::ptx {

/// A place in the text. A copy can be read again later.
class tokens {
 public:
  explicit tokens(std::string_view text) : rest_(text) { next(); }

  /// The next token; empty at the end.
  [[nodiscard]] std::string_view peek() const { return current_; }
  [[nodiscard]] bool at_directive() const { return current_.starts_with('.'); }
  [[nodiscard]] bool at_number() const;

  std::string_view next();
  bool take(std::string_view token);
  void expect(std::string_view token);

  /// An integer with its sign, in two's complement.
  std::uint64_t integer();

  /// An integer, or a floating-point number in the format that has `float_bits` bits.
  std::uint64_t literal(unsigned float_bits);

  /// Passes the next `token`, and returns the text before it.
  std::string_view skip_past(std::string_view token);

  /// Passes a `{`, and all up to its `}`.
  void skip_block();

 private:
  void skip_blanks();

  std::string_view current_;
  std::string_view rest_;
};

}  // namespace sim::ptx
