#pragma once

#include <spancl/core/detail/call.hpp>
#include <spancl/core/detail/text.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <source_location>
#include <string>
#include <string_view>
#include <tuple>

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

  static auto fields(auto& self) {
    return std::tie(self.number, self.what, self.count, self.where);
  }
};

/// "all_reduce of 8 float32 with sum".
[[gnu::cold, gnu::noinline]] inline std::string describe_arguments(const past_call& past) {
  const operation kind = past.what.kind();
  std::string text(name_of(kind));
  if (kind < operation_of(collective::barrier) || kind == operation::all_reduce_value) {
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
  } else if (is_point_to_point(kind)) {
    text += concat(is_any(kind, collective::send) ? " to rank " : " from rank ", past.what.root());
  }
  if (past.what.route() == strategy::broadcasts) text += ", block by block";
  if (past.what.route() == strategy::send_recv) text += ", by send and recv";
  return text;
}

/// "call 17, all_reduce of 8 float32 with sum at moe.cu:88".
[[gnu::cold, gnu::noinline]] inline std::string describe(const past_call& past) {
  std::string text = is_point_to_point(past.what.kind()) ? "" : concat("call ", past.number, ", ");
  return concat(text, describe_arguments(past), " at ", past.where);
}

/// The last calls of a communicator. One thread records; any thread may read.
///
/// It keeps copies of the files' names, since the shared object that made a call may be unloaded.
class call_history {
 public:
  static constexpr std::size_t capacity = 64;

  void record(const call& c) noexcept {
    if (c.where.file_name() != last_file_) copy_file_name(c.where.file_name());
    record_in_last_file(c);
  }

  [[SPANCL_DETAIL_INLINE]] void record_in_last_file(const call& c) noexcept {
    const std::uint64_t position = position_.load(std::memory_order_relaxed);
    put(places_, position, last_name_ | c.where.line());
    put(counts_, position, c.count);
    put(signatures_, position, signature(c).bits());
    if (is_point_to_point(c.kind)) {
      transfers_.store(transfers_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    }
    position_.store(position + sizeof(word), std::memory_order_release);
  }

  /// Calls of every kind so far.
  [[nodiscard]] std::uint64_t recorded() const noexcept { return position_.load() / sizeof(word); }

  /// Calls that every rank makes, so far. Ranks share this numbering.
  [[nodiscard]] std::uint64_t collectives() const noexcept {
    const std::uint64_t transfers = transfers_.load();
    const std::uint64_t all = recorded();
    return all > transfers ? all - transfers : 0;
  }

  /// The call `age` calls before the last. `age` is less than `kept()`.
  [[nodiscard, gnu::cold, gnu::noinline]] past_call at(std::size_t age) const {
    const std::uint64_t last = recorded() - 1;
    std::uint64_t number = collectives();
    for (std::size_t newer = 0; newer < age; ++newer) {
      const signature what(signatures_[(last - newer) % capacity].load());
      if (!is_point_to_point(what.kind())) --number;
    }
    const std::size_t slot = (last - age) % capacity;
    return {number, signature(signatures_[slot].load()), counts_[slot].load(), place(slot)};
  }

  /// One slot is held back, since the recording thread may be half way through it.
  [[nodiscard]] std::size_t kept() const noexcept {
    const std::uint64_t all = recorded();
    return all < capacity ? all : capacity - 1;
  }

  /// One line per call, oldest first.
  [[nodiscard]] std::string print() const {
    std::string text;
    for (std::size_t age = kept(); age-- > 0;) text += concat(describe(at(age)), "\n");
    return text;
  }

 private:
  using word = std::atomic<std::uint64_t>;
  using column = std::array<word, capacity>;

  // Positions count bytes, and each field has its own column, so that a store is one instruction.
  [[SPANCL_DETAIL_INLINE]] static void put(column& to, std::uint64_t position,
                                           std::uint64_t value) {
    auto* slot = reinterpret_cast<std::byte*>(&to) + (position % sizeof(column));
    reinterpret_cast<word*>(slot)->store(value, std::memory_order_relaxed);
  }

  [[nodiscard]] std::string place(std::size_t slot) const {
    const std::uint64_t bits = places_[slot].load();
    return concat(&names_[bits >> 32U], ":", static_cast<std::uint32_t>(bits));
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
  column places_{};
  column counts_{};
  column signatures_{};
  std::array<char, 4096> names_{"?"};  // end to end; the first is for those that do not fit
};

}  // namespace SPANCL_NAMESPACE::detail
