#pragma once

// What the two sides of a rendezvous share. The exchange, with T the leader's random token and N a
// guest's:
//
//   leader  sets the topic's door to T
//   guest   reads the door, draws a ticket under T, and posts a notice with N under that ticket
//   leader  reads the notices in ticket order, and answers each with a receipt under T and N
//   leader  once all have come: removes the door, and posts one verdict under T
//   guest   reads the verdict; the last one to do so removes it and says farewell
//
// A reused store may hold anything, but nothing old is named after a fresh token. So a notice under
// T proves that the guest is of this run, and a receipt for N proves that the leader is.

#include <spancl/core/detail/text.hpp>
#include <spancl/core/detail/token.hpp>
#include <spancl/core/error.hpp>
#include <spancl/core/store.hpp>

#include <charconv>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

/// One member's idea of a meeting.
struct invitation {
  std::string topic;             ///< Any text. Members with equal topics meet.
  std::span<const int> members;  ///< The ranks that messages name, in order. The first one leads.
  int index = 0;                 ///< This member's place in `members`.
  std::string terms;             ///< Readable text that must be equal on all members.
};

/// What every member takes home.
struct agreement {
  std::string token;    ///< Short, printable and unique to this meeting.
  std::string payload;  ///< Made by the leader.
};

/// How long a member waits for another one that should be answering right now.
inline constexpr std::chrono::milliseconds answer_time{2000};

inline std::string door_key(std::string_view topic) {
  return concat("spancl/door/", digest(topic));
}

/// The keys of the meeting with a given token.
class meeting_keys {
 public:
  explicit meeting_keys(std::string_view token) : prefix_(concat("spancl/meeting/", token, "/")) {}

  [[nodiscard]] std::string tickets() const { return prefix_ + "tickets"; }
  [[nodiscard]] std::string notice(std::int64_t ticket) const { return concat(prefix_, ticket); }
  [[nodiscard]] std::string receipt(std::string_view guest) const {
    return concat(prefix_, "receipt/", guest);
  }
  [[nodiscard]] std::string verdict() const { return prefix_ + "verdict"; }
  [[nodiscard]] std::string readers() const { return prefix_ + "readers"; }
  [[nodiscard]] std::string farewell() const { return prefix_ + "farewell"; }

 private:
  std::string prefix_;
};

/// Removes the first word from `text`, and the space after it.
inline std::string_view take_word(std::string_view& text) {
  const std::size_t space = text.find(' ');
  if (space == std::string_view::npos) throw backend_error("the store returned a damaged record");
  const std::string_view word = text.substr(0, space);
  text.remove_prefix(space + 1);
  return word;
}

inline int take_number(std::string_view& text) {
  const std::string_view word = take_word(text);
  int number = 0;
  if (std::from_chars(word.data(), word.data() + word.size(), number).ec != std::errc{}) {
    throw backend_error("the store returned a damaged record");
  }
  return number;
}

/// From a guest to the leader: "I have come" or "my time is up".
struct meeting_notice {
  bool leaving = false;
  std::string guest;
  int index = 0;
  int rank = 0;
  int size = 0;
  std::string text;  ///< The guest's terms, or how long it waited.

  [[nodiscard]] std::string encode() const {
    return concat(leaving ? "1 " : "0 ", guest, " ", index, " ", rank, " ", size, " ", text);
  }

  static meeting_notice decode(std::string_view record) {
    meeting_notice notice;
    notice.leaving = take_number(record) != 0;
    notice.guest = take_word(record);
    notice.index = take_number(record);
    notice.rank = take_number(record);
    notice.size = take_number(record);
    notice.text = record;
    return notice;
  }
};

/// From the leader to all guests: how the meeting ended.
struct meeting_verdict {
  enum class outcome : std::uint8_t { agreed, mismatch, timeout, failed };

  outcome result = outcome::agreed;
  std::string text;  ///< The payload, or what went wrong.
  int readers = 0;

  [[nodiscard]] std::string encode() const {
    return concat(static_cast<int>(result), " ", readers, " ", text);
  }

  static meeting_verdict decode(std::string_view record) {
    meeting_verdict verdict;
    verdict.result = static_cast<outcome>(take_number(record));
    verdict.readers = take_number(record);
    verdict.text = record;
    return verdict;
  }

  void throw_unless_agreed() const {
    if (result == outcome::mismatch) throw mismatch_error(text);
    if (result == outcome::timeout) throw timeout_error(text);
    if (result != outcome::agreed) throw backend_error(text);
  }
};

}  // namespace SPANCL_NAMESPACE::detail
