#pragma once

// Which clients of a server share which keys.
//
// The ranks of one `connect` gather in an open room. Once all have come, rank 0 seals it, and
// whoever comes later gets a new one. So the connection itself is a rank's proof, and the shared
// objects of a process need no common secret.

#include <spancl/bootstrap/detail/tcp/protocol.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

struct store_session;

struct store_room {
  struct waiter {
    store_session* client;
    std::uint32_t id;
  };
  using wait_list = std::multimap<std::string, waiter, std::less<>>;

  std::map<std::string, std::string, std::less<>> values;
  std::size_t used_bytes = 0;
  wait_list waits;
  std::set<store_session*> members;
};

/// One client. It must keep its address from its first request until it is forgotten.
struct store_session {
  int name = 0;  ///< For the owner's use.
  std::string input;
  std::string output;
  std::shared_ptr<store_room> room;  ///< Null until it is admitted.
  rank_claim claim;                  ///< Empty for a client of a `tcp_store`.
  std::string conflict;              ///< If there is one, it is the answer to every request.
  bool is_challenged = false;        ///< Another process has claimed its rank.
  bool is_awaited = false;           ///< The server's process should stay for it,
  bool is_servers_own = false;       ///< unless it has said that it is of that process.
  bool must_close = false;           ///< To be disconnected, after an attempt to send the output.
  std::vector<store_room::wait_list::iterator> waits;
};

inline std::string describe_rivals(int rank, const process_name& one, const process_name& other) {
  return concat("more than one process claims rank ", rank, name_rivals(one, other));
}

/// A room and its keys last as long as its clients.
class room_list {
 public:
  void enter(store_session& client) {
    std::shared_ptr<store_room>& open = open_[client.claim.meeting];
    if (!open) open = std::make_shared<store_room>();
    client.room = open;
    open->members.insert(&client);
  }

  void leave(store_session& client) {
    if (!client.room) return;
    client.room->members.erase(&client);
    if (client.room->members.empty() && is_in_open_room(client)) open_.erase(client.claim.meeting);
    const auto [first, last] = seated_.equal_range(client.claim.process);
    const auto own = std::find_if(first, last, [&](auto& one) { return one.second == &client; });
    if (own != last) seated_.erase(own);
  }

  [[nodiscard]] bool is_in_open_room(const store_session& client) const {
    const auto open = open_.find(client.claim.meeting);
    return open != open_.end() && open->second == client.room;
  }

  /// Shuts the leader's open room. Says who is in it beyond one client for each of `size` ranks.
  [[nodiscard]] std::string seal(const store_session& leader, std::int64_t size) {
    open_.erase(leader.claim.meeting);
    std::map<int, const store_session*> by_rank;
    for (const store_session* member : leader.room->members) {
      const rank_claim& claim = member->claim;
      if (claim.rank < 0 || claim.rank >= size)
        return concat(claim.name.text(), " claims rank ", claim.rank, " in a job of ", size);
      if (const auto [known, is_new] = by_rank.emplace(claim.rank, member); !is_new)
        return describe_rivals(claim.rank, known->second->claim.name, claim.name);
    }
    for (store_session* member : leader.room->members)
      seated_.emplace(member->claim.process, member);
    return "";
  }

  /// The clients in sealed rooms whose rank `newcomer` claims.
  [[nodiscard]] std::vector<store_session*> holders_of(const store_session& newcomer) const {
    std::vector<store_session*> holders;
    if (is_known(newcomer)) return holders;
    for (const auto& [process, holder] : seated_) {
      if (holder->claim.rank == newcomer.claim.rank &&
          holder->claim.meeting == newcomer.claim.meeting)
        holders.push_back(holder);
    }
    return holders;
  }

  /// The newcomers that claim the rank of `holder`.
  [[nodiscard]] std::vector<store_session*> rivals_of(const store_session& holder) const {
    std::vector<store_session*> rivals;
    const auto open = open_.find(holder.claim.meeting);
    if (open == open_.end()) return rivals;
    for (store_session* member : open->second->members) {
      if (member->claim.rank == holder.claim.rank && !is_known(*member)) rivals.push_back(member);
    }
    return rivals;
  }

 private:
  /// A process that has a rank may connect again, and after a loss under another number.
  [[nodiscard]] bool is_known(const store_session& client) const {
    return seated_.contains(client.claim.process);
  }

  std::map<std::string, std::shared_ptr<store_room>> open_;  // by meeting
  std::multimap<std::string, store_session*> seated_;        // in sealed rooms, by process
};

}  // namespace SPANCL_NAMESPACE::detail
