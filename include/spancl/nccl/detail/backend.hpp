#pragma once

#include <spancl/detail/batch/admission.hpp>
#include <spancl/detail/cuda/stream_fork.hpp>
#include <spancl/nccl/detail/state.hpp>
#include <spancl/nccl/device_buffer.hpp>
#include <spancl/nccl/types.hpp>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// The GPU backend: one rank of a communicator, on one stream.
///
/// A collective of no elements is not passed on. Its count is the same on all ranks, so all skip
/// it, and its pointers may be null, which NCCL's own pointer check would refuse. A side that this
/// rank does not use is given the other side's pointer, for that check, and because NCCL looks at
/// both to decide whether the buffers are registered, on which all ranks must agree.
///
/// NCCL is a C library, and saying that it does not throw leaves the fast path a register.
class nccl_backend {
 public:
  static constexpr memory_space memory = memory_space::device;
  static constexpr bool launches_block = false;
  static constexpr scalar factor_type(scalar element) { return element; }

  nccl_backend(nccl_state& state, cudaStream_t stream, label_id label = label_id::none)
      : state_(&state), stream_(stream), label_(label) {}

  [[nodiscard]] nccl_state& state() const { return *state_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  [[nodiscard]] label_id label() const { return label_; }

  template <operation Kind>
    requires(is_any(Kind, operation::all_reduce, operation::reduce, operation::reduce_scatter))
  [[nodiscard, SPANCL_DETAIL_INLINE]] status launch(tag<Kind>, const call& c, input in,
                                                    output out) const {
    if (in.count == 0) return ncclSuccess;
    if (c.op.code == op_code::premul_sum) return reduce_scaled(Kind, c.copy(), in, out);
    // NCCL's kernel for one rank has faults, and the mean of one value is its sum.
    const bool is_sum = c.op.code == op_code::avg && state_->size == 1;
    return reduce(Kind, c, in, out, is_sum ? ncclSum : to_nccl(c.op.code));
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] status launch(tag<operation::broadcast>, const call& c,
                                                    input in, output out) const noexcept {
    if (out.count == 0) return ncclSuccess;
    return api().broadcast(is_root(c) ? in.data : out.data, out.data, out.count * c.type.lanes,
                           moved_as(c.type.type), c.root, comm(), stream_);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] status launch(tag<operation::all_gather>, const call& c,
                                                    input in, output out) const noexcept {
    if (in.count == 0) return ncclSuccess;
    return api().all_gather(in.data, out.data, in.count * c.type.lanes, moved_as(c.type.type),
                            comm(), stream_);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] status launch(tag<operation::send>, const call& c, input in,
                                                    output /*out*/) const {
    if (!is_point_to_point(c.kind)) state_->history.count_block(c.peer, true);
    return api().send(in.data, in.count * c.type.lanes, moved_as(c.type.type), c.peer, comm(),
                      stream_);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] status launch(tag<operation::recv>, const call& c,
                                                    input /*in*/, output out) const {
    if (!is_point_to_point(c.kind)) state_->history.count_block(c.peer, false);
    return api().recv(out.data, out.count * c.type.lanes, moved_as(c.type.type), c.peer, comm(),
                      stream_);
  }

  [[nodiscard]] status launch(tag<operation::gather>, const call& c, input in, output out) const {
    if (in.count == 0) return ncclSuccess;
    count_rooted_blocks(c, true);
    return api().gather(in.data, out.count != 0 ? out.data : const_cast<std::byte*>(in.data),
                        in.count * c.type.lanes, moved_as(c.type.type), c.root, comm(), stream_);
  }

  [[nodiscard]] status launch(tag<operation::scatter>, const call& c, input in, output out) const {
    if (out.count == 0) return ncclSuccess;
    count_rooted_blocks(c, false);
    return api().scatter(in.count != 0 ? in.data : out.data, out.data, out.count * c.type.lanes,
                         moved_as(c.type.type), c.root, comm(), stream_);
  }

  [[nodiscard]] status launch(tag<operation::all_to_all>, const call& c, input in,
                              output out) const {
    if (in.count == 0) return ncclSuccess;
    const std::size_t each = in.count / static_cast<std::size_t>(state_->size);
    count_blocks_with_all(true);
    count_blocks_with_all(false);
    return api().all_to_all(in.data, out.data, each * c.type.lanes, moved_as(c.type.type), comm(),
                            stream_);
  }

  /// The three further primitives came in one release. With windows, NCCL's gather and scatter
  /// read the root-only pointer on every rank, and ours may be absent there.
  [[nodiscard]] bool provides(operation kind) const {
    return api().all_to_all != nullptr &&
           (kind == operation::all_to_all || !state_->connections.has_had_window());
  }

  [[nodiscard]] int passes_per_launch() const { return state_->long_groups.passes_per_launch(); }
  [[nodiscard]] int launch_for(const call& c) const { return state_->long_groups.launch_for(c); }

  // Opening a group only counts a level, and cannot fail.
  void begin_group() const { static_cast<void>(api().group_start()); }

  [[nodiscard, SPANCL_DETAIL_INLINE]] status end_group(const call& /*c*/, status result) const {
    const ncclResult_t ended = api().group_end();
    return result != ncclSuccess ? result : ended;
  }

  [[SPANCL_DETAIL_INLINE]] void complete(status result) const {
    if (result != ncclSuccess) [[unlikely]]
      state_->complete(result);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] const char* obstacle(const call& c) const {
    if (c.order != rank_order::none) return nullptr;  // NCCL only moves the bytes
    if (c.op.code == op_code::avg && c.type.type <= scalar::uint8)
      return "NCCL's avg of 8-bit integers wraps around in 8 bits; use a wider type";
    if (!is_float8(c.type.type) || c.op.code == op_code::none) return nullptr;
    if (!api().has(since::float8))
      return "reducing FP8 needs NCCL 2.24 or later, in both header and library";
    if (c.op.code == op_code::premul_sum && state_->size == 1)
      return "NCCL cannot scale FP8 on a communicator of one rank";
    return nullptr;
  }

  void prepare(const call& c, open_scopes open) const {
    // A blocking form has no buffer to order.
    if (open.fork != nullptr && !is_blocking_form(c.kind) && !open.fork->orders(stream_)) {
      refuse_call(*state_, c, open.fork->refusal());
    }
    state_->prepare(c, stream_, open);
  }

  [[nodiscard]] device_guard select_device() const {
    return device_guard(state_->size == 1 ? state_->device : device_guard::leave_alone);
  }

  void launching() const { state_->launching(stream_); }
  void launched() const { state_->launched(stream_); }

  void copy(const call& c, const strided_copy& what) const {
    const device_guard guard(state_->device);
    // A 2-D copy's pitch is limited, but rows that long are few.
    constexpr std::size_t longest_pitch = std::numeric_limits<int>::max();
    const bool is_one_copy = what.from_pitch <= longest_pitch && what.to_pitch <= longest_pitch;
    cudaStream_t stream = as_nccl_reads(stream_);
    cudaError_t result = cudaSuccess;
    if (is_one_copy) {
      result = cudaMemcpy2DAsync(what.to, what.to_pitch, what.from, what.from_pitch, what.bytes,
                                 what.rows, cudaMemcpyDefault, stream);
    }
    for (std::size_t row = 0; !is_one_copy && row < what.rows && result == cudaSuccess; ++row) {
      result = cudaMemcpyAsync(what.to + (row * what.to_pitch), what.from + (row * what.from_pitch),
                               what.bytes, cudaMemcpyDefault, stream);
    }
    if (result != cudaSuccess)
      state_->fail_with(c, describe_cuda_failure("a 2-D copy", result), result);
  }

  [[nodiscard]] bool is_out_of_hosts_reach(const void* address) const {
    const device_guard guard(state_->device);
    cudaPointerAttributes found{};
    check_cuda("cudaPointerGetAttributes", cudaPointerGetAttributes(&found, address));
    return found.type == cudaMemoryTypeDevice;
  }

  void require_may_block(const call& c) const { state_->require_may_block(stream_, c); }

  [[nodiscard]] std::byte* stage(const call& c, std::size_t bytes) const {
    return state_->stage(stream_, c, bytes);
  }

  void run_and_wait(staged_launch<nccl_backend> work, const call& c, input in, output out) const {
    state_->run_and_wait(stream_, work, c, in, out);
  }

  void wait(const call& c) const { state_->wait(stream_, c); }

  template <class T>
  [[nodiscard]] device_buffer<T> allocate(std::size_t count) const {
    const device_guard guard(state_->device);
    const capture_exemption exemption;
    return device_buffer<T>(count);
  }

 private:
  [[nodiscard, SPANCL_DETAIL_INLINE]] const nccl_api& api() const { return state_->handle->api; }
  [[nodiscard, SPANCL_DETAIL_INLINE]] ncclComm_t comm() const { return state_->handle->get(); }

  [[nodiscard, SPANCL_DETAIL_INLINE]] bool is_root(const call& c) const {
    return c.root == state_->rank;
  }

  // NCCL makes its own gather, scatter and all-to-all of transfers too.
  void count_blocks_with_all(bool is_send) const {
    for (int peer = 0; peer < state_->size; ++peer) state_->history.count_block(peer, is_send);
  }

  void count_rooted_blocks(const call& c, bool is_to_root) const {
    is_root(c) ? count_blocks_with_all(!is_to_root)
               : state_->history.count_block(c.root, is_to_root);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] ncclResult_t reduce(operation kind, const call& c, input in,
                                                          output out,
                                                          ncclRedOp_t op) const noexcept {
    const ncclDataType_t type = reduced_as(c.type.type);
    if (kind == operation::reduce) {
      return api().reduce(in.data, is_root(c) ? out.data : const_cast<std::byte*>(in.data),
                          in.count * c.type.lanes, type, op, c.root, comm(), stream_);
    }
    if (kind == operation::all_reduce)
      return api().all_reduce(in.data, out.data, in.count * c.type.lanes, type, op, comm(),
                              stream_);
    return api().reduce_scatter(in.data, out.data, out.count * c.type.lanes, type, op, comm(),
                                stream_);
  }

  [[nodiscard, gnu::noinline]] status reduce_scaled(operation kind, const call& c, input in,
                                                    output out) const {
    ncclRedOp_t op{};
    std::uint64_t host_factor = c.op.host_factor;
    const bool is_on_device = c.op.device_factor != nullptr;
    status result = api().create_premul_sum(
        &op, is_on_device ? const_cast<void*>(c.op.device_factor) : &host_factor,
        reduced_as(c.type.type), is_on_device ? ncclScalarDevice : ncclScalarHostImmediate, comm());
    if (result != ncclSuccess) return result;
    result = state_->size == 1
                 ? scale_alone(in.data, out.data, in.count * c.type.lanes, c.type.type, op)
                 : reduce(kind, c, in, out, op);
    if (result == ncclInProgress) complete(std::exchange(result, ncclSuccess));
    // The call has copied the op, even if it is only queued in a group.
    const ncclResult_t destroyed = api().destroy_op(op, comm());
    return result != ncclSuccess ? result : destroyed;
  }

  /// Before 2.29.7, the kernel for one rank can leave out the end of a buffer, unless that is a
  /// multiple of 16 KiB or shorter.
  [[nodiscard]] status scale_alone(const std::byte* in, std::byte* out, std::size_t count,
                                   scalar type, ncclRedOp_t op) const {
    const std::size_t lane = bytes_in(type);
    const std::size_t head = count - (count % (16384 / lane));
    const auto launch = [&](std::size_t first, std::size_t end) {
      return api().all_reduce(in + (first * lane), out + (first * lane), end - first,
                              reduced_as(type), op, comm(), stream_);
    };
    if (head == 0 || head == count) return launch(0, count);
    const ncclResult_t result = launch(0, head);
    if (result != ncclSuccess && result != ncclInProgress) return result;
    complete(result);
    return launch(head, count);
  }

  nccl_state* state_;
  cudaStream_t stream_;
  label_id label_;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
