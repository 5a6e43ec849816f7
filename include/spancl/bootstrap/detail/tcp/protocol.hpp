#pragma once

// The frames between a store's server and its clients. codec.hpp encodes the numbers:
//
//   kind (1 byte)  id (4)  number (8)  key size (4)  value size (4)  key  value
//
// A client starts with `hello`. Every request but `cancel` and `idle` gets one reply, with its id.
// Replies come in any order, because a waiting `get` must not hold up the requests behind it.

#include <spancl/core/detail/codec.hpp>
#include <spancl/core/detail/process_name.hpp>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

enum class frame_kind : std::uint8_t {
  hello = 1,  // key: `protocol_name`; value: the digest of the job's id, and any `rank_claim`. Once
  // that digest is right, the reply's key is the server's `process_id`
  set,
  get,     // number: whether to wait for a value
  cancel,  // ends the wait of the `get` with this id
  add,     // number: the amount
  erase,
  idle,     // the server need not stay for this client until it writes again; number: how many
            // milliseconds it should stay for the others, from a client in its own process
  done,     // number: the sum of an `add`; value: the result of a `get`
  absent,   // the key of a `get` has no value
  refused,  // value: why; number: an `errno`, if one fits
  batch,    // value: requests that do not wait; the reply's: the replies to as many as fit in it
  seal,     // the ranks of this client's meeting have all come; number: how many there are
};

inline constexpr std::string_view protocol_name = "spancl store 4";
inline constexpr const char* foreign_protocol = "it does not speak spancl's store protocol";
inline constexpr std::size_t frame_header_size = 21;
inline constexpr std::size_t largest_hello = 1024;
inline constexpr std::size_t largest_key = std::size_t{64} << 10U;
inline constexpr std::size_t largest_value = std::size_t{16} << 20U;

/// The number in a refusal that is about which process has which rank.
inline constexpr int rank_conflict = EEXIST;

/// Who a client says it is, when it comes for one `connect`.
struct rank_claim {
  std::string meeting;  ///< A digest that is equal on the ranks of that `connect`.
  int rank = 0;
  std::string process;  ///< Its `process_id`.
  process_name name;

  static void fields(auto& self, auto visit) {
    visit(self.meeting, self.rank, self.process, self.name);
  }
};

/// A frame whose key and value are views of someone else's bytes.
struct frame {
  frame_kind kind = frame_kind::done;
  std::uint32_t id = 0;
  std::int64_t number = 0;
  std::string_view key;
  std::string_view value;

  [[nodiscard]] std::size_t size() const { return frame_header_size + key.size() + value.size(); }
};

inline void append_frame(std::string& bytes, const frame& message) {
  bytes += encode(message.kind, message.id, message.number,
                  static_cast<std::uint32_t>(message.key.size()),
                  static_cast<std::uint32_t>(message.value.size()));
  bytes += message.key;
  bytes += message.value;
}

/// The frame at the start of `bytes`, or nothing if it is not all there yet. Throws as soon as the
/// header shows that it is no frame, or that key and value together exceed `largest_body`.
inline std::optional<frame> parse_frame(std::string_view bytes,
                                        std::size_t largest_body = largest_key + largest_value) {
  if (bytes.size() < frame_header_size) return std::nullopt;
  frame found;
  std::uint32_t key_size = 0;
  std::uint32_t value_size = 0;
  const auto take = [&](auto&... field) { (decode_from(bytes, field), ...); };
  take(found.kind, found.id, found.number, key_size, value_size);
  if (found.kind < frame_kind::hello || found.kind > frame_kind::seal || key_size > largest_key ||
      value_size > largest_value || key_size + value_size > largest_body) {
    throw backend_error(foreign_protocol);
  }
  if (bytes.size() < key_size + value_size) return std::nullopt;
  found.key = bytes.substr(0, key_size);
  found.value = bytes.substr(key_size, value_size);
  return found;
}

}  // namespace SPANCL_NAMESPACE::detail
