#pragma once

#include <spancl/core/detail/call.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/detail/token.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <source_location>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// All of a call but its place and count, in one word, so that recording it is one store.
class signature {
 public:
  signature() = default;
  explicit constexpr signature(std::uint64_t bits) : bits_(bits) {}

  [[SPANCL_DETAIL_INLINE]] explicit constexpr signature(const call& c)
      : bits_(static_cast<std::uint64_t>(c.kind) | static_cast<std::uint64_t>(c.op.code) << 6 |
              static_cast<std::uint64_t>(c.type.type) << 10 |
              static_cast<std::uint64_t>(c.route) << 14 |
              std::uint64_t{c.type.lanes < most_lanes ? c.type.lanes : most_lanes} << 16 |
              std::uint64_t{static_cast<std::uint32_t>(c.root)} << 32) {}

  [[nodiscard]] constexpr std::uint64_t bits() const { return bits_; }
  [[nodiscard]] operation kind() const { return static_cast<operation>(bits_ & 0x3f); }
  [[nodiscard]] op_code op() const { return static_cast<op_code>(bits_ >> 6 & 0xf); }
  [[nodiscard]] scalar type() const { return static_cast<scalar>(bits_ >> 10 & 0xf); }
  [[nodiscard]] strategy route() const { return static_cast<strategy>(bits_ >> 14 & 0x3); }
  [[nodiscard]] std::uint64_t lanes() const { return bits_ >> 16 & most_lanes; }
  [[nodiscard]] int root() const { return static_cast<int>(bits_ >> 32); }

  /// As much of the call as messages and comparisons need.
  [[nodiscard]] call to_call(std::source_location where, std::size_t count) const {
    return {kind(), where,  count,  {type(), static_cast<std::uint32_t>(lanes())},
            {op()}, root(), route()};
  }

  static auto fields(auto& self) { return std::tie(self.bits_); }

 private:
  static constexpr std::uint32_t most_lanes = 0x7fff;

  std::uint64_t bits_ = 0;
};

/// A call as it is printed and sent to other ranks.
struct past_call {
  std::uint64_t number = 0;  // collectives count from 1; send and recv carry the last one's number
  signature what;
  std::uint64_t count = 0;
  std::string where;
  std::uint64_t checksum = 0;  // of all collectives up to here, in order
  bool is_captured = false;

  static auto fields(auto& self) {
    return std::tie(self.number, self.what, self.count, self.where, self.checksum,
                    self.is_captured);
  }
};

/// "all_reduce of 8 float32 with sum".
[[gnu::cold, gnu::noinline]] inline std::string describe_arguments(const past_call& past) {
  const operation kind = past.what.kind();
  std::string text(name_of(kind));
  const bool is_collective = static_cast<std::size_t>(kind) < collective_count;
  if ((is_collective && !is_any(kind, collective::barrier)) ||
      kind == operation::all_reduce_value) {
    // Where only the two ends of each transfer know its size, there is no count to give.
    const bool has_count = past.count != 0 || !is_any(kind, collective::all_to_all_v,
                                                      collective::gather_v, collective::scatter_v);
    text += has_count ? concat(" of ", past.count, " ") : " of ";
    text += name_of(past.what.type());
    if (past.what.lanes() != 1) text += concat("[", past.what.lanes(), "]");
  }
  if (past.what.op() != op_code::none && !is_any(kind, collective::barrier)) {
    text += concat(" with ", name_of(past.what.op()));
  }
  if (is_any(kind, collective::reduce, collective::gather, collective::gather_v)) {
    text += concat(" to root ", past.what.root());
  } else if (is_any(kind, collective::broadcast, collective::scatter, collective::scatter_v)) {
    text += concat(" from root ", past.what.root());
  } else if (is_any(kind, collective::all_gather_along, collective::reduce_scatter_along)) {
    text += concat(" in ", past.what.root(), " slices");
  } else if (is_any(kind, collective::all_to_all_along, collective::dispatch,
                    collective::combine)) {
    text += concat(is_any(kind, collective::all_to_all_along) ? " (shape " : " (routing ",
                   to_hex(past.what.bits()).substr(0, 8), ")");
  } else if (is_point_to_point(kind)) {
    text += concat(is_any(kind, collective::send) ? " to rank " : " from rank ", past.what.root());
  }
  if (past.what.route() == strategy::broadcasts) text += ", block by block";
  if (past.what.route() == strategy::send_recv) text += ", by send and recv";
  return text;
}

/// "call 17, all_reduce of 8 float32 with sum at moe.cu:88".
[[gnu::cold, gnu::noinline]] inline std::string describe(const past_call& past) {
  const std::string text =
      is_point_to_point(past.what.kind()) ? "" : concat("call ", past.number, ", ");
  return concat(text, describe_arguments(past), " at ", past.where);
}

/// What one call adds to a checksum. It is cheap enough for the fast path, and spreads the
/// signature's bits so that another op is not mistaken for another count.
[[SPANCL_DETAIL_INLINE]] constexpr std::uint64_t checksum_term(signature what,
                                                               std::uint64_t count) {
  return count + (what.bits() * 8191);
}

[[SPANCL_DETAIL_INLINE]] constexpr std::uint64_t next_checksum(std::uint64_t last,
                                                               std::uint64_t term) {
  return (last * 0x2545f491) + term;  // odd, and too irregular for anything but one multiplication
}

/// The transfers in one direction between this rank and one other.
struct transfer_count {
  std::atomic<std::uint64_t> count{0};
  std::atomic<std::uint64_t> checksum{0};
};

/// What both ends of a transfer must agree on.
inline std::uint64_t transfer_term(signature what, std::uint64_t count) {
  return (count * what.lanes() * 16) + static_cast<std::uint64_t>(what.type());
}

/// The last calls of a communicator. One thread records; any thread may read.
///
/// It keeps copies of the files' names, since the shared object that made a call may be unloaded.
class call_history {
 public:
  static constexpr std::size_t capacity = 2048;

  explicit call_history(int ranks) : pairs_(2 * static_cast<std::size_t>(ranks)) {}

  /// A captured transfer is not counted. Each replay records it again.
  void record(const call& c, bool is_captured) noexcept {
    if (c.where.file_name() != last_file_) copy_file_name(c.where.file_name());
    record_in_last_file(c, is_captured);
  }

  [[SPANCL_DETAIL_INLINE]] void record_in_last_file(const call& c,
                                                    bool is_captured = false) noexcept {
    constexpr auto relaxed = std::memory_order_relaxed;
    const std::uint64_t position = position_.load(relaxed);
    // Positions count bytes, so that finding the entry takes one instruction.
    auto& to = *reinterpret_cast<entry*>(reinterpret_cast<std::byte*>(&entries_) +
                                         (position % sizeof entries_));
    std::uint64_t checksum = checksum_;
    if (is_point_to_point(c.kind)) {
      transfers_.store(transfers_.load(relaxed) + 1, relaxed);
      if (!is_captured) count_transfer(signature(c), c.count);
      to.count.store(c.count, relaxed);
    } else {
      checksum_ = checksum = next_checksum(checksum, checksum_term(signature(c), c.count));
    }
    to.place.store(last_name_ | c.where.line() | (is_captured ? captured : 0), relaxed);
    to.what.store(signature(c).bits(), relaxed);
    to.checksum.store(checksum, relaxed);
    position_.store(position + sizeof(entry), std::memory_order_release);
  }

  [[nodiscard]] const transfer_count& transfers_with(int peer, bool is_send) const {
    return pairs_[index_of(peer, is_send)];
  }

  /// Calls of every kind so far.
  [[nodiscard]] std::uint64_t recorded() const noexcept { return position_.load() / sizeof(entry); }

  /// Calls that every rank makes, so far. Ranks share this numbering.
  [[nodiscard]] std::uint64_t collectives() const noexcept {
    const std::uint64_t transfers = transfers_.load();
    const std::uint64_t all = recorded();
    return all > transfers ? all - transfers : 0;
  }

  [[nodiscard]] operation last_kind() const noexcept {
    const std::uint64_t all = recorded();
    return all == 0 ? operation::query : signature(entries_[(all - 1) % capacity].what).kind();
  }

  /// `c` as it would be recorded next. Only the recording thread may ask.
  [[nodiscard]] past_call upcoming(const call& c) const {
    if (is_point_to_point(c.kind))
      return {collectives(), signature(c), c.count, concat(c.where), checksum_};
    return {collectives() + 1, signature(c), c.count, concat(c.where),
            next_checksum(checksum_, checksum_term(signature(c), c.count))};
  }

  /// At most `most` of the last calls, newest first.
  [[nodiscard, gnu::cold, gnu::noinline]] std::vector<past_call> last(std::size_t most) const {
    std::uint64_t end = 0;
    std::uint64_t transfers = 0;
    do {
      transfers = transfers_;
      end = recorded();
    } while (transfers != transfers_);
    std::uint64_t number = end - std::min(end, transfers);
    std::vector<past_call> calls;
    // Two entries are held back: the recording thread may be half way through one, and the other
    // has the checksum before the oldest call.
    while (calls.size() < std::min({most, capacity - 2, std::size_t{end}})) {
      const std::uint64_t index = end - 1 - calls.size();
      const entry& from = entries_[index % capacity];
      const std::uint64_t before =
          index != 0 ? entries_[(index - 1) % capacity].checksum.load() : 0;
      const signature what(from.what);
      const std::uint64_t place = from.place;
      const bool is_transfer = is_point_to_point(what.kind());
      const std::uint64_t count =
          is_transfer ? from.count.load()
                      : from.checksum - next_checksum(before, checksum_term(what, 0));
      calls.push_back(
          {number, what, count,
           concat(&names_[(place & ~captured) >> 32U], ":", static_cast<std::uint32_t>(place)),
           from.checksum, (place & captured) != 0});
      if (!is_transfer) --number;
    }
    // Calls that were recorded meanwhile have overwritten the oldest.
    const std::size_t intact = capacity - 2 - std::min(recorded() - end, capacity - 2);
    calls.resize(std::min(calls.size(), intact));
    return calls;
  }

  /// One line per call, oldest first.
  [[nodiscard]] std::string print() const {
    std::string text;
    for (const past_call& one : last(63)) text.insert(0, describe(one) + "\n");
    return text;
  }

 private:
  using word = std::atomic<std::uint64_t>;

  static constexpr std::uint64_t captured = std::uint64_t{1} << 63U;

  struct entry {
    word place;  // `captured`, the offset of the file's name, and the line
    word count;  // of a transfer; a collective's follows from the checksums, which saves a store
    word what;
    word checksum;
  };

  static std::size_t index_of(int peer, bool is_send) {
    return (2 * static_cast<std::size_t>(peer)) + (is_send ? 1 : 0);
  }

  void count_transfer(signature what, std::uint64_t count) noexcept {
    transfer_count& pair = pairs_[index_of(what.root(), is_any(what.kind(), collective::send))];
    pair.checksum = next_checksum(pair.checksum, transfer_term(what, count));
    ++pair.count;
  }

  [[gnu::noinline]] void copy_file_name(const char* path) noexcept {
    const std::string_view name = without_folder(path);
    std::size_t at = 0;
    while (names_[at] != '\0' && name != &names_[at]) at += std::strlen(&names_[at]) + 1;
    if (at + name.size() + 2 > names_.size()) at = 0;
    if (names_[at] == '\0') name.copy(&names_[at], name.size());
    last_file_ = path;
    last_name_ = std::uint64_t{at} << 32U;
  }

  const char* last_file_ = nullptr;  // only ever compared
  std::uint64_t last_name_ = 0;      // where its name is in `names_`, in the upper half
  word position_{0};
  word transfers_{0};
  std::uint64_t checksum_ = 0;
  std::vector<transfer_count> pairs_;
  std::array<entry, capacity> entries_{};
  std::array<char, 4096> names_{"?"};  // end to end; the first is for those that do not fit
};

}  // namespace SPANCL_NAMESPACE::detail
