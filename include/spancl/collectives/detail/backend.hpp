#pragma once

// The seam between the typed collectives and the libraries that move the data.

#include <spancl/core/layout.hpp>
#include <spancl/detail/state/communicator_state.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <source_location>
#include <span>
#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Zero for success. Anything else means something only to the backend's `complete`.
using status = int;

template <operation Kind>
using tag = std::integral_constant<operation, Kind>;

template <class Backend, operation Kind, class In = input, class Out = output>
concept has_primitive = requires(const Backend& b, const call& c, In in, Out out) {
  { b.launch(tag<Kind>{}, c, in, out) } -> std::same_as<status>;
};

/// Launches a blocking form, whose buffers are in staged memory.
template <class Backend>
using staged_launch = status (*)(const Backend&, const call&, input, output);

/// `rows` runs of `bytes` bytes, whose starts are a pitch apart.
struct strided_copy {
  const std::byte* from;
  std::size_t from_pitch;
  std::byte* to;
  std::size_t to_pitch;
  std::size_t bytes;
  std::size_t rows;
};

/// A cheap handle to one rank of a communicator. Its primitives get checked arguments, in NCCL's
/// in-place forms or apart; a side that this rank does not use has a count of 0. It may add a
/// `launch` for any other collective, which is otherwise composed from these seven.
template <class Backend>
concept backend =
    has_primitive<Backend, operation::all_reduce> && has_primitive<Backend, operation::reduce> &&
    has_primitive<Backend, operation::broadcast> && has_primitive<Backend, operation::all_gather> &&
    has_primitive<Backend, operation::reduce_scatter> && has_primitive<Backend, operation::send> &&
    has_primitive<Backend, operation::recv> &&
    requires(const Backend& b, const call& c, status result, staged_launch<Backend> work,
             strided_copy copy) {
      { Backend::memory } -> std::convertible_to<memory_space>;
      // Whether a launch returns only when it has finished. Otherwise it is enqueued, and so can
      // be captured and can join the backend's own group.
      { Backend::launches_block } -> std::convertible_to<bool>;
      // The type in which it scales elements of that type.
      { Backend::factor_type(scalar{}) } -> std::same_as<scalar>;
      { b.state() } -> std::convertible_to<communicator_state&>;
      // Of the calls that are made through it.
      { b.label() } -> std::same_as<label_id>;
      // Whether the loaded library has a further `launch`.
      { b.provides(operation{}) } -> std::same_as<bool>;
      // Launches between these two make progress together. `result` is the first failure.
      b.begin_group();
      { b.end_group(c, result) } -> std::same_as<status>;
      // How many of a call's passes over the ranks are safe in one launch, and which launch of
      // the open batch takes so many more.
      { b.passes_per_launch() } -> std::same_as<int>;
      { b.launch_for(c) } -> std::same_as<int>;
      // Deals with what a launch returned: finishes the launch, or throws.
      b.complete(result);
      // Why `c` cannot run here, or null. It is asked on the fast path.
      { b.obstacle(c) } -> std::same_as<const char*>;
      // The slow path calls these before it commits to `c`, while it launches, and afterwards.
      b.prepare(c, open_scopes{});
      b.select_device();
      b.launching();
      b.launched();
      b.copy(c, copy);
      // Blocking forms: refuse where the host may not wait; lend memory that both the host and
      // the primitives can reach; launch `work` on this rank, and wait for it.
      b.require_may_block(c);
      { b.stage(c, std::size_t{}) } -> std::same_as<std::byte*>;
      b.run_and_wait(work, c, input{}, output{});
      b.wait(c);
      // Whether the host would fault if it read there.
      { b.is_out_of_hosts_reach(&c) } -> std::same_as<bool>;
      // An owner of `count` elements in the backend's memory.
      { b.template allocate<int>(std::size_t{}) } -> buffer;
    };

/// What a call needs of a `routing`.
struct routing_view {
  const layout* sent;
  const layout* received;  // by local expert, and then by sender
  std::size_t total;
  std::uint64_t checksum;
  std::uint64_t balance;
  int ranks;
  int rank;
};

/// The one friend of the public classes.
struct access {
  /// Throws `argument_error`, naming the call, if `comm` is empty.
  template <class Comm>
  [[SPANCL_DETAIL_INLINE]] static auto backend_of(const Comm& comm, operation kind,
                                                  std::source_location where)
      -> decltype(comm.backend(kind, where)) {
    return comm.backend(kind, where);
  }

  template <class Comm, class... Arguments>
  static Comm make(Arguments&&... arguments) {
    return Comm(std::forward<Arguments>(arguments)...);
  }

  /// A communicator for the group that `plan` describes, with `comm`'s policies.
  template <class Comm, class Plan>
  static auto make_child(const Comm& comm, const Plan& plan) {
    return comm.make_child(plan);
  }

  /// A second owner of `comm`'s handle, with its policies.
  template <class Comm>
  static auto share(const Comm& comm) {
    return comm.share();
  }

  template <class Byte>
  [[SPANCL_DETAIL_INLINE]] static packed_blocks<Byte> place(Byte* data, const layout& blocks,
                                                            std::size_t element_size) {
    return {data, blocks.offsets_.get(), blocks.width_, element_size};
  }

  static bool is_even(const layout& blocks) { return blocks.is_even_; }
  static count_sums sums_of(const layout& blocks) { return blocks.sums_.times(blocks.width_); }

  template <class Routing>
  static routing_view view(const Routing& plan) {
    return {&plan.sent_,   &plan.received_by_sender_,
            plan.total_,   plan.checksum_,
            plan.balance_, plan.ranks_,
            plan.rank_};
  }

  /// The extents of the whole shape, or none if they were too many to keep.
  template <class Dimension>
  static std::span<const std::size_t> shape_of(const Dimension& along) {
    return {along.shape_.data(), along.dimensions_ <= along.shape_.size() ? along.dimensions_ : 0};
  }

  template <class Dimension>
  static view_shape view_of(const Dimension& along) {
    return along.view_;
  }

  template <class Dimension>
  static std::size_t index_of(const Dimension& along) {
    return along.index_;
  }
};

template <class Comm>
using backend_t = decltype(access::backend_of(std::declval<const Comm&>(), {}, {}));

template <class Comm>
concept has_backend = requires { typename backend_t<Comm>; };

template <class Comm>
[[SPANCL_DETAIL_INLINE]] inline backend_t<Comm> backend_of(const Comm& comm, operation kind,
                                                           std::source_location where) {
  return access::backend_of(comm, kind, where);
}

/// A call that has no buffers of the caller's.
template <class Backend>
call call_on(const Backend& b, operation kind, std::source_location where) {
  return {.kind = kind, .where = where, .label = b.label()};
}

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_empty(operation kind, const char* file,
                                                                unsigned line) {
  throw argument_error(concat(name_of(kind),
                              line != 0 ? concat(" at ", without_folder(file), ":", line) : "",
                              ": the communicator is empty (never set, moved from or closed)"));
}

}  // namespace SPANCL_NAMESPACE::detail
