#pragma once

#include <spancl/core/detail/blocks.hpp>
#include <spancl/core/detail/call.hpp>
#include <spancl/core/detail/text.hpp>

#include <cstddef>
#include <cstdint>
#include <source_location>
#include <span>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// "output", or "output 3" for one of several.
struct buffer_name {
  // NOLINTNEXTLINE(google-explicit-constructor)
  [[SPANCL_DETAIL_INLINE]] buffer_name(const char* its_role, int its_index = -1)
      : role(its_role), index(its_index) {}

  /// With `is_block`, the index is that of a rank's block: "output block 3".
  [[nodiscard]] std::string text(bool is_block = false) const {
    return index < 0 ? role : concat(role, is_block ? " block " : " ", index);
  }

  const char* role;
  int index;
};

struct byte_range {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  [[SPANCL_DETAIL_INLINE]] static byte_range of(const void* data, std::size_t bytes) {
    return {reinterpret_cast<std::uintptr_t>(data),
            reinterpret_cast<std::uintptr_t>(static_cast<const std::byte*>(data) + bytes)};
  }

  [[nodiscard]] std::size_t size() const { return end - begin; }
  [[nodiscard]] bool empty() const { return begin == end; }
  [[nodiscard]] bool overlaps(byte_range other) const {
    return begin < other.end && other.begin < end && !empty() && !other.empty();
  }
};

/// Memory that a call in a batch or a graph reads and writes. Either side may be empty.
struct buffer_use {
  enum class purpose : std::uint8_t { moving, reducing, scratch, factor };

  byte_range in;
  byte_range out;
  std::source_location where;
  operation kind;
  purpose what;

  template <class InByte, class OutByte>
  [[SPANCL_DETAIL_INLINE]] static buffer_use of(const call& c, block<InByte> in,
                                                block<OutByte> out) {
    return {byte_range::of(in.data, in.count * c.type.size),
            byte_range::of(out.data, out.count * c.type.size), c.where, c.kind,
            c.op.code == op_code::none ? purpose::moving : purpose::reducing};
  }

  [[nodiscard]] const char* role(bool writes) const {
    if (what == purpose::scratch) return "scratch";
    return what == purpose::factor ? "factor" : writes ? "output" : "input";
  }

  /// "the output of the recv at halo.cu:12"
  [[nodiscard]] std::string describe(bool writes) const {
    return concat("the ", role(writes), " of the ", name_of(kind), " at ", where);
  }

  // In place, a reduction writes the bytes that its two sides share. Any other call only reads
  // them, as the root of a broadcast does. So no byte is both read and written.

  template <class Visit>
  void for_each_read(Visit visit) const {
    visit_apart(in, what == purpose::reducing, out, visit);
  }

  template <class Visit>
  void for_each_written(Visit visit) const {
    visit_apart(out, what != purpose::reducing, in, visit);
  }

 private:
  template <class Visit>
  static void visit_apart(const byte_range& side, bool yields, const byte_range& other,
                          Visit visit) {
    if (side.empty()) return;
    if (!yields || other.end <= side.begin || side.end <= other.begin) return visit(side);
    if (side.begin < other.begin) visit(byte_range{side.begin, other.begin});
    if (other.end < side.end) visit(byte_range{other.end, side.end});
  }
};

/// Gives `visit` all that a call on `rank` of `ranks` uses, apart from its scratch.
template <class Visit>
[[SPANCL_DETAIL_INLINE]] inline void for_each_use(const call& c, const operand& in,
                                                  const operand& out, int rank, int ranks,
                                                  Visit visit) {
  // Only this rank's own blocks can be in place.
  visit(buffer_use::of(c, in[rank], out[rank]));
  for (int other = 0; (in.is_list() || out.is_list()) && other < ranks; ++other) {
    if (other == rank) continue;
    visit(buffer_use::of(c, in.is_list() ? in[other] : input{},
                         out.is_list() ? out[other] : input{}));
  }
  for (std::size_t at = 0; at < in.parts().size(); ++at) {
    call part = c.copy();
    part.type = in.parts()[at].type;
    visit(buffer_use::of(part, in.parts()[at], out.parts()[at]));
  }
  if (c.op.device_factor != nullptr) {
    const auto factor = byte_range::of(c.op.device_factor, bytes_in(c.type.type));
    visit(buffer_use{factor, {}, c.where, c.kind, buffer_use::purpose::factor});
  }
}

/// A communicator's uses of memory in the open batch. It keeps its room from batch to batch.
class buffer_log {
 public:
  buffer_log() = default;
  buffer_log(const buffer_log&) = delete;
  buffer_log& operator=(const buffer_log&) = delete;

  /// For the fast path. False if the log is not open to it, or is full, since it must not allocate.
  [[nodiscard, SPANCL_DETAIL_INLINE]] bool try_add(const call& c, input in, output out) noexcept {
    if (next_ >= fast_end_) [[unlikely]]
      return false;
    *next_++ = buffer_use::of(c, in, out);
    return true;
  }

  void add(const buffer_use& use) {
    if (next_ == room_.end()) grow();
    *next_++ = use;
  }

  void open_to_fast_path(bool is_open) noexcept {
    fast_end_ = is_open ? room_.end() : room_.begin();
  }

  [[nodiscard]] std::span<buffer_use> uses() noexcept { return {room_.begin(), next_}; }
  void clear() noexcept { next_ = fast_end_ = room_.begin(); }

  static constexpr std::size_t usual_uses = 64;

 private:
  [[gnu::cold, gnu::noinline]] void grow() {
    const auto used = std::ssize(room_);
    room_.resize(2 * room_.size());
    fast_end_ = room_.begin();
    next_ = room_.begin() + used;
  }

  std::vector<buffer_use> room_ = std::vector<buffer_use>(usual_uses);
  std::vector<buffer_use>::iterator next_ = room_.begin();
  std::vector<buffer_use>::iterator fast_end_ = room_.begin();
};

}  // namespace SPANCL_NAMESPACE::detail
