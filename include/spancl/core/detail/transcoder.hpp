#pragma once

// Text from one encoding to another, by the C library's iconv.

#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

// In a conda environment <iconv.h> is often libiconv's, which would add a library to link.
void* libc_iconv_open(const char* to, const char* from) __asm__("iconv_open");
std::size_t libc_iconv(void* handle, const char** in, std::size_t* in_left, char** out,
                       std::size_t* out_left) __asm__("iconv");
int libc_iconv_close(void* handle) __asm__("iconv_close");

struct text_encoding {
  const char* name;
  std::size_t unit_size;
};

inline constexpr text_encoding utf8{"UTF-8", 1};
inline constexpr text_encoding utf16_little{"UTF-16LE", 2};
inline constexpr text_encoding utf16_big{"UTF-16BE", 2};

/// Converts text. One thread at a time may use it.
class transcoder {
 public:
  transcoder(const text_encoding& from, const text_encoding& to)
      : unit_size_(from.unit_size), handle_(libc_iconv_open(to.name, from.name)) {
    if (reinterpret_cast<std::intptr_t>(handle_) == -1) {
      throw config_error(concat("this system's iconv cannot convert ", from.name, " to ", to.name));
    }
  }

  transcoder(const transcoder&) = delete;
  transcoder& operator=(const transcoder&) = delete;
  ~transcoder() { libc_iconv_close(handle_); }

  /// Each unit that is not valid becomes `replacement`, which is in the new encoding.
  std::string operator()(std::string_view text, std::string_view replacement = {}) {
    // Among these encodings, a character at most doubles in size.
    std::string converted(text.size() * std::max<std::size_t>(2, replacement.size()), '\0');
    const char* in = text.data();
    char* out = converted.data();
    std::size_t left = text.size();
    while (left != 0) {
      auto room = static_cast<std::size_t>(converted.data() + converted.size() - out);
      libc_iconv(handle_, &in, &left, &out, &room);
      if (left == 0) break;
      const std::size_t skipped = std::min(unit_size_, left);
      in += skipped;
      left -= skipped;
      out += replacement.copy(out, room);
    }
    converted.resize(static_cast<std::size_t>(out - converted.data()));
    return converted;
  }

 private:
  std::size_t unit_size_;
  void* handle_;
};

}  // namespace SPANCL_NAMESPACE::detail
