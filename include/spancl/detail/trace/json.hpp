#pragma once

#include <spancl/core/detail/text.hpp>
#include <spancl/core/detail/transcoder.hpp>

#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

/// Makes a JSON string of any bytes. One thread at a time may use it.
class json_quoter {
 public:
  std::string operator()(std::string_view text) {
    constexpr std::string_view digits = "0123456789abcdef";
    constexpr std::string_view replacement_character = "\xFD\xFF";
    std::string json = "\"";
    for (const char letter : to_utf8_(to_utf16_(text, replacement_character))) {
      const auto code = static_cast<unsigned char>(letter);
      if (code < ' ' || letter == '"' || letter == '\\') {
        json += concat("\\u00", digits.substr(code / 16U, 1), digits.substr(code % 16U, 1));
      } else {
        json += letter;
      }
    }
    return json + '"';
  }

 private:
  // JSON must be valid UTF-8. From UTF-8 straight to UTF-8, glibc passes codes that Unicode lacks.
  transcoder to_utf16_{utf8, utf16_little};
  transcoder to_utf8_{utf16_little, utf8};
};

}  // namespace SPANCL_NAMESPACE::detail
