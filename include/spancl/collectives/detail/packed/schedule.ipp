#pragma once

#include <spancl/collectives/detail/packed/schedule.hpp>

#include <algorithm>
#include <cstdint>

namespace SPANCL_NAMESPACE::detail {

/// Adds one message to a schedule.
class message_scheduler {
 public:
  message_scheduler(const message& m, const packed_form& form, scratch_allocator allocate,
                    schedule& into)
      : message_(m), form_(form), allocate_(allocate), into_(into) {}

  void add(bool shares_out) {
    if (form_.folds() && form_.pattern == operation::all_reduce) {
      return shares_out ? fold_shares() : gather_and_fold();
    }
    if (form_.pattern == operation::all_gather) return gather();
    if (form_.pattern == operation::reduce_scatter)
      return form_.folds() ? fold_rows() : reduce_rows();
    std::byte* const wire = allocate_(message_.columns * size_);
    pack_own(wire);
    const output whole{wire, message_.columns};
    const bool sends = message_.kind().in.count != 0;  // only a broadcast's root does
    exchange(form_.pattern, sends ? input{wire, whole.count} : input{}, whole);
    unpack_own(wire, size_);
  }

 private:
  void gather() {
    std::byte* const wire = allocate_rows(pitch_);
    pack_own(row(wire, rank_));
    exchange(operation::all_gather, {row(wire, rank_), pitch_}, {wire, ranks_ * pitch_});
    for_rows([&](const piece_of_item& piece, std::size_t column, const run& rows) {
      into_.unpacks.push_back({row(wire, rows.first) + (column * size_), pitch_ * size_,
                               piece.item->out.data + rows.offset, rows.pitch, rows.bytes,
                               rows.count});
    });
  }

  void reduce_rows() {
    std::byte* const wire = pack_rows();
    exchange(operation::reduce_scatter, {wire, ranks_ * pitch_}, {row(wire, rank_), pitch_});
    unpack_own(row(wire, rank_), size_);
  }

  void fold_rows() {
    const std::size_t stride = message_.kind().columns * size_;
    const bool is_direct = can_send_directly() && !form_.uneven && stride % row_alignment == 0;
    const std::byte* const rows = is_direct ? first_input() : pack_rows();
    std::vector<input> sent(ranks_);
    for (std::size_t peer = 0; peer < ranks_; ++peer) {
      sent[peer] = {rows + (peer * (is_direct ? stride : pitch_ * size_)), columns_of(peer)};
    }
    const std::size_t result_size = message_.kind().type.size;
    std::byte* const result = allocate_(sent[rank_].count * result_size);
    exchange_and_fold(std::move(sent), pitch_, result);
    unpack_own(result, result_size);
  }

  void gather_and_fold() {
    std::byte* const wire = allocate_rows(pitch_);
    std::byte* const result = allocate_(pitch_ * size_);
    pack_own(row(wire, rank_));
    exchange(operation::all_gather, {row(wire, rank_), pitch_}, {wire, ranks_ * pitch_});
    fold(wire, pitch_, result, message_.columns);
    unpack_own(result, size_);
  }

  void fold_shares() {
    const std::size_t total = message_.columns;
    const std::size_t share = aligned((total + ranks_ - 1) / ranks_);
    std::byte* const first_output = message_.kind().out.data + (message_.pieces[0].first * size_);
    const bool sends_directly = can_send_directly();
    const bool gathers_directly =
        is_one_exact_piece() && is_aligned(first_output) && total == ranks_ * share;
    std::byte* const wire = sends_directly && gathers_directly ? nullptr : allocate_rows(share);
    if (!sends_directly) pack_own(wire);
    std::vector<input> sent(ranks_);
    for (std::size_t peer = 0; peer < ranks_; ++peer) {
      const std::size_t start = std::min(peer * share, total);
      sent[peer] = {(sends_directly ? first_input() : wire) + (start * size_),
                    std::min(share, total - start)};
    }
    std::byte* const all = gathers_directly ? first_output : wire;
    std::byte* const own = all + (rank_ * share * size_);
    exchange_and_fold(std::move(sent), share, own);
    into_.gathers.push_back(
        {operation::all_gather, as_bytes(), {}, {own, share}, {all, ranks_ * share}});
    if (!gathers_directly) unpack_own(wire, size_);
  }

  void exchange(operation kind, input in, output out) {
    const packed_item& item = message_.kind();
    into_.exchanges.push_back({kind, form_.folds() ? as_bytes() : item.type, item.op, in, out});
  }

  void exchange_and_fold(std::vector<input> sent, std::size_t pitch, std::byte* result) {
    const std::size_t count = sent[rank_].count;
    std::byte* const arrived = count != 0 ? allocate_rows(pitch) : nullptr;
    std::vector<output> received(ranks_);
    for (std::size_t peer = 0; peer < ranks_ && count != 0; ++peer) {
      received[peer] = {arrived + (peer * pitch * size_), count};
    }
    into_.exchanges.push_back(
        {operation::all_to_all_v, as_bytes(), {}, {}, {}, std::move(sent), std::move(received)});
    fold(arrived, pitch, result, count);
  }

  void fold(const std::byte* rows, std::size_t pitch, std::byte* out, std::size_t count) {
    const packed_item& item = message_.kind();
    if (count == 0) return;
    if (item.op.code != op_code::functor) count *= item.type.size / size_of(item.lane);
    into_.folds.push_back({rows, pitch * size_, form_.ranks, out, count, item.lane, item.op.code,
                           form_.pattern == operation::reduce_scatter});
  }

  // Copies between the wire and the side of the items that is one row.

  void pack_own(std::byte* to) {
    for (const piece_of_item& piece : message_.pieces) {
      const packed_item& item = *piece.item;
      if (const std::size_t count = part_of_row(piece, item.in.count)) {
        into_.packs.push_back(
            {item.in.data + (piece.first * item.type.size), 0, to, 0, count * item.type.size, 1});
      }
      to += piece.count * size_;
    }
  }

  void unpack_own(const std::byte* from, std::size_t size) {
    for (const piece_of_item& piece : message_.pieces) {
      const packed_item& item = *piece.item;
      const bool is_unchanged =
          form_.pattern == operation::broadcast && item.in.data == item.out.data;
      if (const std::size_t count = part_of_row(piece, item.out.count);
          count != 0 && !is_unchanged) {
        into_.unpacks.push_back(
            {from, 0, item.out.data + (piece.first * item.type.size), 0, count * size, 1});
      }
      from += piece.count * size;
    }
  }

  // The same for the side that has a row for each rank.

  /// Neighbouring rows of a piece, in the caller's buffer.
  struct run {
    std::size_t first;
    std::size_t count;
    std::size_t offset;
    std::size_t pitch;
    std::size_t bytes;
  };

  void for_rows(function_ref<void(const piece_of_item&, std::size_t, const run&)> visit) const {
    std::size_t column = 0;
    for (const piece_of_item& piece : message_.pieces) {
      const packed_item& item = *piece.item;
      const std::size_t size = item.type.size;
      const auto start_of = [&](std::size_t r) {
        return size * (form_.uneven ? form_.uneven->offset(static_cast<int>(r)) : r * item.columns);
      };
      const auto visit_rows = [&](std::size_t first, std::size_t end) {
        const std::size_t count = first < end && form_.uneven ? columns_of(first) : piece.count;
        if (first == end || count == 0) return;
        visit(piece, column,
              {first, end - first, start_of(first) + (piece.first * size), item.columns * size,
               count * size});
      };
      // In place, a gather only reads this rank's row, and so others may too.
      const bool keeps_own =
          form_.pattern == operation::all_gather && item.in.data == item.out.data + start_of(rank_);
      if (form_.uneven) {
        for (std::size_t r = 0; r < ranks_; ++r) visit_rows(r, keeps_own && r == rank_ ? r : r + 1);
      } else {
        visit_rows(0, keeps_own ? rank_ : ranks_);
        if (keeps_own) visit_rows(rank_ + 1, ranks_);
      }
      column += piece.count;
    }
  }

  std::byte* pack_rows() {
    std::byte* const wire = allocate_rows(pitch_);
    for_rows([&](const piece_of_item& piece, std::size_t column, const run& rows) {
      into_.packs.push_back({piece.item->in.data + rows.offset, rows.pitch,
                             row(wire, rows.first) + (column * size_), pitch_ * size_, rows.bytes,
                             rows.count});
    });
    return wire;
  }

  static std::size_t part_of_row(const piece_of_item& piece, std::size_t row_length) {
    return std::min(piece.count, row_length - std::min(row_length, piece.first));
  }

  [[nodiscard]] std::size_t columns_of(std::size_t r) const {
    return form_.uneven ? part_of_row(message_.pieces[0], form_.uneven->count(static_cast<int>(r)))
                        : message_.columns;
  }

  // Skipping a copy changes nothing on the wire, so this rank's addresses may decide it.

  static bool is_aligned(const std::byte* address) {
    return reinterpret_cast<std::uintptr_t>(address) % row_alignment == 0;
  }
  [[nodiscard]] bool is_one_exact_piece() const {
    return message_.pieces.size() == 1 && !form_.narrows();
  }
  [[nodiscard]] bool can_send_directly() const {
    return is_one_exact_piece() && is_aligned(first_input());
  }
  [[nodiscard]] const std::byte* first_input() const {
    return message_.kind().in.data + (message_.pieces[0].first * size_);
  }

  [[nodiscard]] std::size_t aligned(std::size_t count) const {
    const std::size_t unit = form_.unit(message_.kind());
    return (count + unit - 1) / unit * unit;
  }
  [[nodiscard]] element as_bytes() const {
    return {scalar::byte, static_cast<std::uint32_t>(size_), static_cast<std::uint32_t>(size_)};
  }
  std::byte* allocate_rows(std::size_t pitch) const { return allocate_(ranks_ * pitch * size_); }
  std::byte* row(std::byte* wire, std::size_t r) const { return wire + (r * pitch_ * size_); }

  const message& message_;
  const packed_form& form_;
  scratch_allocator allocate_;
  schedule& into_;
  std::size_t ranks_ = static_cast<std::size_t>(form_.ranks);
  std::size_t rank_ = static_cast<std::size_t>(form_.rank);
  std::size_t size_ = form_.wire_size(message_.kind());
  std::size_t pitch_ = aligned(message_.columns);
};

schedule schedule_for(const wave& one, const packed_form& form, const packing_limits& limits,
                      scratch_allocator allocate) {
  schedule made;
  std::size_t pieces = 0;
  for (const message& m : one.messages) pieces += m.pieces.size();
  made.packs.reserve(pieces);
  made.unpacks.reserve(pieces);
  for (const packed_item* item : one.unpacked) {
    made.exchanges.push_back({form.pattern, item->type, item->op, item->in, item->out});
  }
  for (const message& m : one.messages) {
    message_scheduler(m, form, allocate, made).add(is_shared_out(m, form, limits));
  }
  return made;
}

}  // namespace SPANCL_NAMESPACE::detail
