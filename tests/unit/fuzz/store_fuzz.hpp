#pragma once

// What must hold for the store's server whatever its clients send. libFuzzer drives it through
// store.cpp in this folder, and the unit tests with seeded mutations.

#include <spancl/bootstrap/detail/tcp/protocol.hpp>
#include <spancl/bootstrap/detail/tcp/service.hpp>
#include <spancl/core/detail/token.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace store_fuzz {

using spancl::detail::frame;
using spancl::detail::frame_kind;
using spancl::detail::store_service;

inline std::string encode(const frame& message) {
  std::string bytes;
  append_frame(bytes, message);
  return bytes;
}

inline std::string hello(std::string_view job, const spancl::detail::rank_claim& claim = {}) {
  return encode({frame_kind::hello, 0, 0, spancl::detail::protocol_name,
                 spancl::detail::digest(job) + spancl::detail::encode(claim)});
}

/// Gives `bytes` to a stranger's connection and to two clients', `piece` bytes at a time. Returns
/// what the server sent to each of them, and last to a client that was waiting for the key "k".
inline std::vector<std::string> play(std::string_view bytes, std::size_t piece) {
  constexpr std::size_t small_capacity = 1024;
  store_service service("job", spancl::detail::store_clients::any, small_capacity);
  std::array<store_service::session, 4> sessions;
  const auto feed = [&](store_service::session& session, std::string_view input) {
    while (!input.empty() && !session.must_close) {
      session.input += input.substr(0, piece);
      input.remove_prefix(std::min(piece, input.size()));
      service.process(session);
    }
  };
  feed(sessions[3], hello("job") + encode({frame_kind::get, 1, 1, "k", {}}));
  feed(sessions[0], bytes);
  feed(sessions[1], hello("job").append(bytes));
  service.forget(sessions[0]);
  feed(sessions[2], hello("job").append(bytes));
  feed(sessions[3], encode({frame_kind::cancel, 1, 0, {}, {}}));

  std::vector<std::string> outputs;
  outputs.reserve(sessions.size());
  for (store_service::session& session : sessions) {
    service.forget(session);
    outputs.push_back(session.output);
  }
  return outputs;
}

/// The number of replies in `bytes`, or -1 if there is anything else in it.
inline int count_replies(std::string_view bytes) {
  int count = 0;
  for (; !bytes.empty(); ++count) {
    const auto reply = spancl::detail::parse_frame(bytes);
    if (!reply || reply->kind < frame_kind::done || reply->kind > frame_kind::refused) return -1;
    bytes.remove_prefix(reply->size());
  }
  return count;
}

/// What went wrong, or nothing.
inline std::string_view check(std::string_view bytes) {
  const std::vector<std::string> outputs = play(bytes, std::string_view::npos);
  if (outputs != play(bytes, 7)) return "the replies depend on how the bytes were split";
  for (const std::string& output : outputs) {
    if (count_replies(output) < 0) return "the server sent something that is no reply";
  }
  if (count_replies(outputs.back()) != 2) return "a bystander did not get one reply per request";
  return {};
}

}  // namespace store_fuzz
