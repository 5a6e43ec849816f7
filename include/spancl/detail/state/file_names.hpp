#pragma once

#include <spancl/core/detail/text.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

/// Copies of the names of the source files that have made calls, since the shared object that holds
/// the original may be unloaded. One thread adds and finds; any may read a name that it was given.
class file_names {
 public:
  using id = std::size_t;  // where the name starts

  /// It goes by the path's address alone.
  [[nodiscard, SPANCL_DETAIL_INLINE]] std::optional<id> find(const char* path) const noexcept {
    std::size_t at = home_of(path);
    for (; paths_[at] != path; ++at) [[unlikely]] {
      if (paths_[at] == nullptr) return std::nullopt;
    }
    return names_[at];
  }

  [[gnu::cold, gnu::noinline]] id add(const char* path) noexcept {
    const std::string_view name = without_folder(path);
    std::size_t start = 0;
    while (text_[start] != '\0' && name != &text_[start]) start += std::strlen(&text_[start]) + 1;
    if (start + name.size() + 2 > text_.size()) start = 0;
    if (text_[start] == '\0') name.copy(&text_[start], name.size());

    if (++used_ > most_used) {
      paths_ = {};
      used_ = 1;
    }
    std::size_t at = home_of(path);
    while (paths_[at] != nullptr) ++at;
    paths_[at] = path;
    return names_[at] = start;
  }

  /// A reader that is overtaken may have any number, and must not leave the text.
  const char* operator[](id name) const noexcept { return &text_[name % text_.size()]; }

 private:
  static constexpr std::size_t homes = 256;
  static constexpr std::size_t most_used = 192;

  [[SPANCL_DETAIL_INLINE]] static std::size_t home_of(const char* path) noexcept {
    return reinterpret_cast<std::uintptr_t>(path) / sizeof path % homes;
  }

  // A path is in the first free slot from its home on, so a search always ends within these.
  std::array<const char*, homes + most_used> paths_{};  // only ever compared
  std::array<id, homes + most_used> names_{};
  std::size_t used_ = 0;
  std::array<char, 4096> text_{"?"};  // end to end; the first is for those that do not fit
};

}  // namespace SPANCL_NAMESPACE::detail
