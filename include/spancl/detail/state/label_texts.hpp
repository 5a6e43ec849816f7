#pragma once

#include <spancl/core/detail/call.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/detail/token.hpp>

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Copies of the labels that a communicator has been given. Any thread may use it.
///
/// A program may put its step in each label, so those that it has not given for long are forgotten.
/// They are still compared.
class label_texts {
 public:
  static constexpr std::size_t longest = 160;
  static constexpr std::size_t least_kept = 8192;

  /// It allocates only for a text that is new.
  label_id add(std::string_view text) {
    if (text.empty()) return label_id::none;
    const label_id label = hash(text);
    const std::lock_guard lock(mutex_);
    if (recent_.contains(label)) return label;
    if (recent_.size() == least_kept) older_ = std::exchange(recent_, {});
    recent_[label] = text.size() <= longest ? std::string(text) : cut(text, label);
    return label;
  }

  /// Empty for no label.
  [[nodiscard, gnu::cold, gnu::noinline]] std::string operator[](label_id label) const {
    if (label == label_id::none) return "";
    const std::lock_guard lock(mutex_);
    for (const auto* texts : {&recent_, &older_}) {
      if (const auto found = texts->find(label); found != texts->end()) return found->second;
    }
    return cut("", label);
  }

 private:
  /// It takes a word at a time, since it runs at every labelled call.
  static label_id hash(std::string_view text) {
    std::uint64_t state = text.size();
    for (std::size_t at = 0; at < text.size(); at += sizeof state) {
      std::uint64_t word = 0;
      text.copy(reinterpret_cast<char*>(&word), sizeof word, at);
      state = mix(state) + word;
    }
    return label_id{mix(state) | 1U};
  }

  /// The hash tells apart two texts that start alike.
  static std::string cut(std::string_view text, label_id label) {
    const std::string end = "..." + to_hex(static_cast<std::uint64_t>(label));
    std::size_t kept = text.empty() ? 0 : longest - end.size();
    const auto continues_utf8 = [](char byte) {
      return static_cast<unsigned char>(byte) >> 6U == 2;
    };
    while (kept != 0 && continues_utf8(text[kept])) --kept;
    return concat(text.substr(0, kept), end);
  }

  mutable std::mutex mutex_;
  std::map<label_id, std::string> recent_;
  std::map<label_id, std::string> older_;
};

}  // namespace SPANCL_NAMESPACE::detail
