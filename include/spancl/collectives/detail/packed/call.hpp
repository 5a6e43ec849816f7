#pragma once

// Checks and erases a packed call. Its buffers become items, each under the plain call's rules.

#include <spancl/collectives/detail/packed/ops.hpp>
#include <spancl/collectives/detail/range_rules.hpp>
#include <spancl/collectives/detail/value_rules.hpp>
#include <spancl/core/detail/mix.hpp>
#include <spancl/core/fused.hpp>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <memory>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// True if these arguments make a packed call.
template <class In, class Out, class Op = absent>
inline constexpr bool is_packed = fused_argument<In> || fused_argument<Out> || is_in_rank_order<Op>;

/// Says how the type rules see one buffer of an argument.
template <class Argument, class Plain = std::remove_cvref_t<Argument>>
struct item_of {
  using type = Argument;
};

template <class Argument, class Parts>
struct item_of<Argument, fused<Parts>> {
  using type = absent;  // for what is no list
};

template <class Argument, buffer_range Parts>
struct item_of<Argument, fused<Parts>> {
  using item = item_t<const Parts>;
  using type =
      std::conditional_t<is_temporary_container<Parts>(), std::remove_reference_t<item>, item>;
};

template <class Comm, class In, class Out, class Op>
consteval fault packed_fault() {
  using in = typename item_of<In>::type;
  using out = typename item_of<Out>::type;
  if constexpr (fused_argument<In> != fused_argument<Out> || std::is_same_v<in, absent> ||
                std::is_same_v<out, absent>) {
    return fault::not_two_lists;
  } else if constexpr (call_fault<Comm, in, out, absent>() != fault::none) {
    return call_fault<Comm, in, out, absent>();
  } else {
    constexpr fault found =
        packed_op<Op>::template check<common_element_t<in, out>>(backend_t<Comm>::memory);
    return found != fault::none || has_local_work<backend_t<Comm>> ? found : fault::needs_nvcc;
  }
}

/// As `accepts`.
template <class Comm, class In, class Out, class Op = absent>
inline constexpr bool accepts_packed = explain<packed_fault<Comm, In, Out, Op>()>();

/// For an overload that only passes its arguments on.
template <class Comm, class In, class Out, class Op = absent, bool TakesLists = true>
consteval bool accepts_any_form() {
  if constexpr (is_packed<In, Out, Op> && (TakesLists || !is_packed<In, Out>)) {
    return accepts_packed<Comm, In, Out, Op>;
  } else {
    return accepts<Comm, In, Out, Op>;
  }
}

/// Gathers the items of one call, and then submits it.
class item_list {
 public:
  item_list(communicator_state& state, const call& c, packed_form form)
      : state_(state), call_(c), form_(std::move(form)) {}

  [[nodiscard]] const call& whole() const { return call_; }

  void reserve(std::size_t count) {
    items_.reserve(count);
    ins_.reserve(count);
    outs_.reserve(count);
  }

  /// `c` has the item's type and op. `index` is its place in a list, or else negative.
  void add(const call& c, dtype lane, input in, output out, int index) {
    const bool owns_input = form_.pattern == operation::all_gather ||
                            is_any(c.kind, operation::all_reduce, operation::reduce);
    if (owns_input) {
      require_sizes(state_, c, in, out, uneven_, index);
    } else {
      require_sizes(state_, c, out, in, uneven_, index);
    }
    const std::size_t columns = choose_rows(c, owns_input ? in.count : out.count);
    call_.view = joined(call_.view, c.view);
    call_.shape = mix(call_.shape + columns);
    if (columns != 0) note_type(c, lane, columns);
    ins_.push_back({in, c.type});
    outs_.push_back({{out.data, out.count}, c.type});
    if (c.op.code != op_code::none || form_.uneven) {
      items_.push_back({in, out, c.type, lane, c.op, columns});
    } else {
      // What is only moved can all share a message.
      const std::size_t size = c.type.size;
      items_.push_back({{in.data, in.count * size},
                        {out.data, out.count * size},
                        {},
                        dtype::byte,
                        {},
                        columns * size});
    }
  }

  /// For the `_v` calls, before their one item.
  void set_rows(const layout& blocks) {
    uneven_ = &blocks;
    call_.shape += access::sums_of(blocks).as_senders;
  }

  template <class Backend>
  void submit(const Backend& b, packed_kernels<Backend> kernels) && {
    std::vector<byte_range> room(items_.size());
    require_pairs_apart(state_, call_, static_cast<int>(items_.size()), room, [&](int index) {
      const auto at = static_cast<std::size_t>(index);
      return buffer_pair{byte_range::of(ins_[at].data, ins_[at].bytes()),
                         byte_range::of(outs_[at].data, outs_[at].bytes()), index};
    });
    if (is_mixed_) {
      call_.type = {};
      call_.count = bytes_;
    }
    const auto run = std::make_shared<packed_run<Backend>>(std::move(items_), std::move(form_),
                                                           std::move(kernels), state_.packing);
    submit_steps(b, call_, operand(ins_), operand(outs_),
                 [&](auto& steps) { packed_run<Backend>::add_steps(steps, run); });
  }

 private:
  void note_type(const call& c, dtype lane, std::size_t columns) {
    if (call_.count == 0) call_.type = c.type;
    is_mixed_ = is_mixed_ || c.type.type != call_.type.type || c.type.size != call_.type.size;
    call_.op = c.op;
    call_.count += uneven_ != nullptr ? uneven_->total() : columns;
    call_.shape =
        mix(call_.shape + (std::uint64_t{c.type.size} << 8U) + static_cast<unsigned>(lane));
    bytes_ += columns * c.type.size;
  }

  /// Gives the columns of an item from the count of this rank's row, and pads rows that differ.
  std::size_t choose_rows(const call& c, std::size_t columns) {
    if (c.kind == operation::reduce) {
      // A reduce-scatter that gives the root everything.
      std::vector<std::size_t> counts(static_cast<std::size_t>(state_.size));
      counts[static_cast<std::size_t>(c.root)] = columns;
      form_.uneven = layout(counts);
    } else if (uneven_ != nullptr) {
      if (!access::is_even(*uneven_) || columns * c.type.size % row_alignment != 0)
        form_.uneven = *uneven_;
      for (const std::size_t count : uneven_->counts()) columns = std::max(columns, count);
    }
    return columns;
  }

  communicator_state& state_;
  call call_;
  packed_form form_;
  const layout* uneven_ = nullptr;
  std::vector<packed_item> items_;
  std::vector<typed_block> ins_;
  std::vector<typed_block> outs_;
  std::size_t bytes_ = 0;
  bool is_mixed_ = false;
};

/// Applies the rules for values to one input and its output.
template <class In, class Out, class Backend, class Op>
void add_item(const Backend& b, item_list& list, auto&& in, auto&& out, const Op& op, int index) {
  using element_type = common_element_t<In, Out>;
  auto [from, to, facts] = inspect<In, Out>(in, out);
  // An empty `any_span` has no type for the op to fit.
  const bool is_reduced = !std::is_void_v<element_type> || from.count != 0 || to.count != 0;
  call c = list.whole();
  dtype lane = dtype::byte;
  if constexpr (is_in_rank_order<Op>) {
    using rules = packed_op<Op>;
    using inner = std::remove_cvref_t<decltype(op.op())>;
    c = call_for(b, facts, c, absent{}, index);
    if constexpr (rules::is_functor) {
      c.op = {op_code::functor};
    } else if constexpr (!std::is_void_v<element_type>) {
      c.op = op_traits<inner>::erase(op.op());
      lane = rules::template lane_of<element_type>();
    } else {
      c.op = op_traits<inner>::erase(op.op());
      const dtype type = detail::dtype_in(in);
      lane = c.type.type == scalar::byte ? type : static_cast<dtype>(c.type.type);
      const fault found = rules::lane_fault(lane, is_complex(type), detail::op_fits(op.op(), type));
      if (is_reduced && found != fault::none)
        refuse(b.state(), c, to_string(type), ": ", sentence_for(found));
    }
  } else {
    c = is_reduced ? call_for(b, facts, c, op, index) : call_for(b, facts, c, absent{}, index);
    lane = static_cast<dtype>(c.type.type);
    if (const char* obstacle = b.obstacle(c)) refuse(b.state(), c, obstacle);
  }
  list.add(c, lane, from, to, index);
}

/// The front end of every packed call on buffers. `c` has its kind, line and root, and `blocks` are
/// the rows of a `_v` call.
template <class In, class Out, class Comm, class Op = absent>
void call_packed(const Comm& comm, call c, std::remove_reference_t<In>& in,
                 std::remove_reference_t<Out>& out, const Op& op = {},
                 const layout* blocks = nullptr) {
  if constexpr (accepts_packed<Comm, In, Out, Op>) {
    using in_item = typename item_of<In>::type;
    using out_item = typename item_of<Out>::type;
    const auto b = backend_of(comm, c.kind, c.where);
    communicator_state& state = b.state();
    c.label = b.label();
    c.is_fused = fused_argument<In> || !is_in_rank_order<Op>;
    c.order = packed_op<Op>::order;
    c.shape = packed_op<Op>::checksum();
    require_rank(state, c, "root", c.root);
    operation pattern = c.kind == operation::all_gather_v ? operation::all_gather : c.kind;
    if (is_any(c.kind, operation::reduce, operation::reduce_scatter_v))
      pattern = operation::reduce_scatter;
    item_list list(state, c, {pattern, c.order, state.size, state.rank});
    if (blocks != nullptr) list.set_rows(*blocks);
    if constexpr (fused_argument<In>) {
      const auto count = std::ssize(in.parts());
      if (const auto outputs = std::ssize(out.parts()); outputs != count) {
        refuse(state, c, "there are ", count, " inputs, but ", outputs, " outputs");
      }
      list.reserve(static_cast<std::size_t>(count));
      for (int at = 0; at < count; ++at) {
        add_item<in_item, out_item>(b, list, std::begin(in.parts())[at],
                                    std::begin(out.parts())[at], op, at);
      }
    } else {
      add_item<in_item, out_item>(b, list, in, out, op, -1);
    }
    using element_type = common_element_t<in_item, out_item>;
    std::move(list).submit(
        b, packed_op<Op>::template kernels<backend_t<Comm>, element_type>(op, pattern));
  }
}

}  // namespace SPANCL_NAMESPACE::detail
