#pragma once

// What the two sides of a rendezvous share. The exchange, with T the leader's random token and N a
// follower's:
//
//   leader    sets the topic's leader key to T
//   follower  reads that key, takes the next sequence number under T, and posts a message with N
//   leader    reads and erases the messages in batches, and acknowledges each under T and N
//   leader    once all have come: removes the leader key, and posts one outcome under T
//   follower  reads the outcome; the last one to do so removes it and tells the leader
//
// A reused store may hold anything, but nothing old is named after a fresh token. So a message
// under T proves that the follower is of this run, and an acknowledgement of N proves that the
// leader is.

#include <spancl/core/detail/codec.hpp>
#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/process_name.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/detail/token.hpp>
#include <spancl/core/store.hpp>
#include <spancl/detail/rendezvous/terms.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// From the leader to all followers: how the rendezvous ended.
struct rendezvous_outcome {
  enum class kind : std::uint8_t { agreed, mismatch, timeout, failed };

  kind result = kind::agreed;
  std::string text;  ///< The payload, or what went wrong.
  int readers = 0;
  bool shares_gpu = false;

  static void fields(auto& self, auto visit) {
    visit(self.result, self.text, self.readers, self.shares_gpu);
  }

  [[nodiscard]] bool has_failed() const { return result != kind::agreed; }

  void throw_unless_agreed() const {
    if (result == kind::mismatch) throw mismatch_error(text);
    if (result == kind::timeout) throw timeout_error(text);
    if (result != kind::agreed) throw backend_error(text);
  }
};

/// What one member asks for.
struct rendezvous_request {
  std::string topic;             ///< Any text. Members with equal topics meet.
  std::span<const int> members;  ///< The ranks that messages name, in order. The first one leads.
  int index = 0;                 ///< This member's place in `members`.
  term_list terms;               ///< They must be equal on all members.
  std::string advice = {};       ///< The leader's is added to a message about missing members.
  std::string addition = {};     ///< The followers' are appended to the payload, in their order.
  /// The leader calls it with their number, before it makes the payload.
  std::function<void(int)> when_all_have_come = {};
  /// Is asked now and then, with the ranks that a member waits for. Any outcome but `agreed` ends
  /// the rendezvous.
  std::function<rendezvous_outcome(std::span<const int>)> why_never = {};
  /// Tells this member's GPU from all others, unless it is 0.
  std::uint64_t gpu = 0;

  /// How often a member looks while others are missing. Twice that is well within the reply time.
  [[nodiscard]] std::chrono::milliseconds interval() const {
    return std::chrono::milliseconds(200 + (members.size() / 2));
  }

  /// How long a member waits for another one that should be answering right now. The leader has
  /// more to do in a larger rendezvous.
  [[nodiscard]] std::chrono::milliseconds reply_time() const {
    return std::chrono::milliseconds(2000 + (2 * members.size()));
  }
};

/// What every member gets.
struct rendezvous_result {
  std::string token;    ///< Short, printable and unique to this rendezvous.
  std::string payload;  ///< Made by the leader.
  /// On the leader, keys that slow followers still need and that lost ones will never erase. Erase
  /// them once it is known which they were.
  std::vector<std::string> leftovers = {};
  bool shares_gpu = false;  ///< Two members gave the same.
};

inline std::string leader_key(std::string_view topic) {
  return concat("spancl/leader/", digest(topic));
}

/// The keys of the rendezvous with a given token.
class rendezvous_keys {
 public:
  explicit rendezvous_keys(std::string_view token)
      : prefix_(concat("spancl/rendezvous/", token, "/")) {}

  [[nodiscard]] std::string sequence() const { return concat(prefix_, "sequence"); }
  [[nodiscard]] std::string message(std::int64_t number) const { return concat(prefix_, number); }
  [[nodiscard]] std::string acknowledgement(std::string_view follower) const {
    return concat(prefix_, "acknowledgement/", follower);
  }
  [[nodiscard]] std::string heartbeat() const { return concat(prefix_, "heartbeat"); }
  [[nodiscard]] std::string outcome() const { return concat(prefix_, "outcome"); }
  [[nodiscard]] std::string readers() const { return concat(prefix_, "readers"); }
  [[nodiscard]] std::string all_read() const { return concat(prefix_, "all_read"); }

 private:
  std::string prefix_;
};

/// Why a member stops waiting.
inline std::string describe_end(const deadline& limit) {
  return concat(limit.is_cut_short() ? "was interrupted" : "timed out", " after ", limit.timeout());
}

/// From a follower to the leader: "I have come" or "my time is up".
struct follower_message {
  std::string waited;  ///< `describe_end`, if its time is up.
  std::string follower;
  int index = 0;
  int rank = 0;
  int size = 0;
  term_list terms;
  std::string addition = {};
  process_name process = {};
  std::uint64_t gpu = 0;

  static follower_message of(const rendezvous_request& request, const std::string& follower) {
    return {.waited = "",
            .follower = follower,
            .index = request.index,
            .rank = request.members[static_cast<std::size_t>(request.index)],
            .size = static_cast<int>(request.members.size()),
            .terms = request.terms,
            .addition = request.addition,
            .process = process_name::own(),
            .gpu = request.gpu};
  }

  static void fields(auto& self, auto visit) {
    visit(self.waited, self.follower, self.index, self.rank, self.size, self.terms, self.addition,
          self.process, self.gpu);
  }
};

}  // namespace SPANCL_NAMESPACE::detail
