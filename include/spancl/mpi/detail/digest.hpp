#pragma once

// The host backend compares its ranks' calls by adding up a few words from each. All ranks get the
// same sum, and so draw the same conclusion.

#include <spancl/core/detail/count_sums.hpp>
#include <spancl/detail/state/communicator_state.hpp>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace SPANCL_NAMESPACE::detail::host {

/// Values from some of the ranks. They are all equal if they have no variance.
struct value_sums {
  std::uint64_t count = 0;
  std::uint64_t sum = 0;
  std::uint64_t squares = 0;

  static value_sums of(milestone end) {
    const std::uint64_t value = mix(mix(end.count) + end.checksum);
    return {1, value, value * value};
  }

  [[nodiscard]] bool are_equal() const { return count * squares == sum * sum; }
};

/// One rank's calls so far, or the sum of that over the ranks.
struct digest {
  static constexpr int words = 17;

  value_sums calls = {};
  value_sums view_places =
      {};  // these two only from ranks that have given a view since the last time
  value_sums views = {};
  std::uint64_t balance = 0;
  std::uint64_t transfers = 0;       // sends less receives, once a rank has closed
  std::uint64_t transfer_views = 0;  // likewise
  std::uint64_t in_batch = 0;        // ranks whose histories are ahead of their launches
  std::uint64_t departed = 0;        // ranks that have failed, and take no further part
  std::uint64_t waiting = 0;         // ranks that wait for the sum
  std::uint64_t throwing = 0;        // those of them that can throw
  std::uint64_t accusing = 0;        // ranks that have seen a call differ from theirs

  static digest of(const communicator_state& state, bool has_new_views) {
    const call_checksums& sums = state.history.of_collectives();
    digest own{value_sums::of(sums.calls.end()), {}, {}, state.history.balances().end().checksum};
    if (has_new_views) {
      const milestone end = sums.views.end();
      own.view_places = value_sums::of({end.count, static_cast<std::uint32_t>(end.checksum)});
      own.views = value_sums::of(end);
    }
    own.in_batch = state.in_batch.is_member() ? 1 : 0;
    own.waiting = own.throwing = 1;
    return own;
  }

  /// Until the end, a send may be waiting for its receive.
  void add_transfers(const communicator_state& state) {
    for (int peer = 0; peer < state.size; ++peer) {
      const call_checksums& sent = state.history.transfers_with(peer, true);
      const call_checksums& received = state.history.transfers_with(peer, false);
      const auto term = [&](const running_checksum& to, const running_checksum& from) {
        const auto of_pair = [&](const running_checksum& one) {
          return count_sums::of(peer, mix(mix(one.count()) + one.end().checksum));
        };
        return balance_of(state.rank, of_pair(to), of_pair(from));
      };
      transfers += term(sent.calls, received.calls);
      transfer_views += term(sent.views, received.views);
    }
  }

  digest& operator+=(const digest& other) {
    auto sum = std::bit_cast<std::array<std::uint64_t, words>>(*this);
    const auto more = std::bit_cast<std::array<std::uint64_t, words>>(other);
    for (std::size_t at = 0; at < sum.size(); ++at) sum[at] += more[at];
    return *this = std::bit_cast<digest>(sum);
  }

  [[nodiscard]] bool is_comparable() const { return in_batch == 0 && departed == 0; }

  [[nodiscard]] bool differs() const {
    if (accusing != 0) return departed == 0;
    return is_comparable() && (!calls.are_equal() || balance != 0 || transfers != 0 ||
                               (view_places.are_equal() && !views.are_equal()));
  }

  /// Also where some ranks gave a view and others a flat buffer, which hides other differences.
  [[nodiscard]] bool may_differ() const {
    return differs() || (is_comparable() && (!view_places.are_equal() || transfer_views != 0));
  }
};

static_assert(sizeof(digest) == digest::words * sizeof(std::uint64_t));

}  // namespace SPANCL_NAMESPACE::detail::host
