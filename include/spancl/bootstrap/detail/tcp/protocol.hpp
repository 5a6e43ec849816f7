#pragma once

// The frames between a store's server and its clients. Numbers are little-endian:
//
//   kind (1 byte)  id (4)  number (8)  key size (4)  value size (4)  key  value
//
// A client starts with `hello`. Every request but `cancel` and `rest` gets one reply, with its id.
// Replies come in any order, because a waiting `get` must not hold up the requests behind it.

#include <spancl/core/detail/codec.hpp>
#include <spancl/core/error.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

enum class frame_kind : std::uint8_t {
  hello = 1,  // key: `protocol_name`; value: the digest of the job's name
  set,
  get,     // number: whether to wait for a value
  cancel,  // ends the wait of the `get` with this id
  add,     // number: the amount
  erase,
  rest,     // the server need not stay for this client, until it writes again
  done,     // number: the sum of an `add`; value: the result of a `get`
  absent,   // the key of a `get` has no value
  refused,  // value: why
};

inline constexpr std::string_view protocol_name = "spancl store 1";
inline constexpr std::size_t frame_header_size = 21;
inline constexpr std::size_t largest_hello = 128;
inline constexpr std::size_t largest_key = std::size_t{64} << 10U;
inline constexpr std::size_t largest_value = std::size_t{16} << 20U;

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
  append_bytes(bytes, static_cast<std::uint8_t>(message.kind), 1);
  append_bytes(bytes, message.id, 4);
  append_bytes(bytes, static_cast<std::uint64_t>(message.number), 8);
  append_bytes(bytes, message.key.size(), 4);
  append_bytes(bytes, message.value.size(), 4);
  bytes += message.key;
  bytes += message.value;
}

/// The frame at the start of `bytes`, or nothing if it is not all there yet. Throws as soon as the
/// header shows that it is no frame, or that key and value together exceed `largest_body`.
inline std::optional<frame> parse_frame(std::string_view bytes,
                                        std::size_t largest_body = largest_key + largest_value) {
  if (bytes.size() < frame_header_size) return std::nullopt;
  const auto kind = static_cast<frame_kind>(read_bytes(bytes.substr(0, 1)));
  const std::size_t key_size = read_bytes(bytes.substr(13, 4));
  const std::size_t value_size = read_bytes(bytes.substr(17, 4));
  if (kind < frame_kind::hello || kind > frame_kind::refused || key_size > largest_key ||
      value_size > largest_value || key_size + value_size > largest_body) {
    throw backend_error("it does not speak spancl's store protocol");
  }
  const std::string_view body = bytes.substr(frame_header_size);
  if (body.size() < key_size + value_size) return std::nullopt;
  return frame{.kind = kind,
               .id = static_cast<std::uint32_t>(read_bytes(bytes.substr(1, 4))),
               .number = static_cast<std::int64_t>(read_bytes(bytes.substr(5, 8))),
               .key = body.substr(0, key_size),
               .value = body.substr(key_size, value_size)};
}

}  // namespace SPANCL_NAMESPACE::detail
