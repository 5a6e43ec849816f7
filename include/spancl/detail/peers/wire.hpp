#pragma once

#include <spancl/core/error.hpp>
#include <spancl/detail/state/history.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

// What ranks tell each other through the store: numbers end in a space, texts follow their length.

inline void put_number(std::string& wire, std::uint64_t number) { wire += concat(number, " "); }

inline void put_text(std::string& wire, std::string_view text) {
  put_number(wire, text.size());
  wire += text;
}

inline void put_call(std::string& wire, const past_call& past) {
  put_number(wire, past.number);
  put_number(wire, past.what.bits());
  put_number(wire, past.count);
  put_text(wire, past.where);
}

class wire_reader {
 public:
  explicit wire_reader(std::string_view wire) : rest_(wire) {}

  [[nodiscard]] bool done() const { return rest_.empty(); }

  std::uint64_t number() {
    std::uint64_t value = 0;
    for (char next = take(1)[0]; next != ' '; next = take(1)[0]) {
      if (next < '0' || next > '9') refuse();
      value = (value * 10) + static_cast<std::uint64_t>(next - '0');
    }
    return value;
  }

  std::string text() { return std::string(take(number())); }

  past_call call() { return {number(), signature(number()), number(), text()}; }

 private:
  [[noreturn]] static void refuse() { throw backend_error("the store holds a damaged entry"); }

  std::string_view take(std::size_t bytes) {
    if (bytes > rest_.size()) refuse();
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace SPANCL_NAMESPACE::detail
