#pragma once

#include <spancl/nccl/detail/state.hpp>
#include <spancl/nccl/device_buffer.hpp>
#include <spancl/nccl/types.hpp>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// The GPU backend: one rank of a communicator, on one stream.
///
/// A collective of no elements is not passed on. Its count is the same on all ranks, so all skip
/// it, and its pointers may be null, which NCCL's own pointer check would refuse. A side that this
/// rank does not use is given the other side's pointer, for that check, and because NCCL looks at
/// both to decide whether the buffers are registered, on which all ranks must agree.
class nccl_backend {
 public:
  static constexpr memory_space memory = memory_space::device;

  nccl_backend(nccl_state& state, cudaStream_t stream) : state_(&state), stream_(stream) {}

  [[nodiscard]] nccl_state& state() const { return *state_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }

  [[nodiscard, SPANCL_DETAIL_INLINE]] status launch(tag<collective::all_reduce>, const call& c,
                                                    input in, output out) const {
    return reduce_with(c, in.count, [&](std::size_t count, ncclDataType_t type, ncclRedOp_t op) {
      return ncclAllReduce(in.data, out.data, count, type, op, state_->handle, stream_);
    });
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] status launch(tag<collective::reduce>, const call& c,
                                                    input in, output out) const {
    return reduce_with(c, in.count, [&](std::size_t count, ncclDataType_t type, ncclRedOp_t op) {
      return ncclReduce(in.data, is_root(c) ? out.data : const_cast<std::byte*>(in.data), count,
                        type, op, c.root, state_->handle, stream_);
    });
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] status launch(tag<collective::reduce_scatter>, const call& c,
                                                    input in, output out) const {
    return reduce_with(c, out.count, [&](std::size_t count, ncclDataType_t type, ncclRedOp_t op) {
      return ncclReduceScatter(in.data, out.data, count, type, op, state_->handle, stream_);
    });
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] status launch(tag<collective::broadcast>, const call& c,
                                                    input in, output out) const {
    if (out.count == 0) return ncclSuccess;
    return ncclBroadcast(is_root(c) ? in.data : out.data, out.data, out.count * c.type.lanes,
                         moved_as(c.type.type), c.root, state_->handle, stream_);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] status launch(tag<collective::all_gather>, const call& c,
                                                    input in, output out) const {
    if (in.count == 0) return ncclSuccess;
    return ncclAllGather(in.data, out.data, in.count * c.type.lanes, moved_as(c.type.type),
                         state_->handle, stream_);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] status launch(tag<collective::send>, const call& c, input in,
                                                    output /*out*/) const {
    return ncclSend(in.data, in.count * c.type.lanes, moved_as(c.type.type), c.root, state_->handle,
                    stream_);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] status launch(tag<collective::recv>, const call& c,
                                                    input /*in*/, output out) const {
    return ncclRecv(out.data, out.count * c.type.lanes, moved_as(c.type.type), c.root,
                    state_->handle, stream_);
  }

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
  [[nodiscard]] status launch(tag<collective::gather>, const call& c, input in, output out) const {
    if (in.count == 0) return ncclSuccess;
    return weak_gather(in.data, out.count != 0 ? out.data : const_cast<std::byte*>(in.data),
                       in.count * c.type.lanes, moved_as(c.type.type), c.root, state_->handle,
                       stream_);
  }

  [[nodiscard]] status launch(tag<collective::scatter>, const call& c, input in, output out) const {
    if (out.count == 0) return ncclSuccess;
    return weak_scatter(in.count != 0 ? in.data : out.data, out.data, out.count * c.type.lanes,
                        moved_as(c.type.type), c.root, state_->handle, stream_);
  }

  [[nodiscard]] status launch(tag<collective::all_to_all>, const call& c, input in,
                              output out) const {
    if (in.count == 0) return ncclSuccess;
    const std::size_t each = in.count / static_cast<std::size_t>(state_->size);
    return weak_all_to_all(in.data, out.data, each * c.type.lanes, moved_as(c.type.type),
                           state_->handle, stream_);
  }
#endif

  /// The three further primitives came in one release. With windows, NCCL's gather and scatter
  /// read the root-only pointer on every rank, and ours may be absent there.
  [[nodiscard]] bool provides(collective kind) const {
    return state_->has(since::all_to_all) &&
           (kind == collective::all_to_all || !state_->has_had_window);
  }

  /// NCCL cuts a long group into kernels, at a point that depends on this rank's sizes. An older
  /// one starts each kernel at its first peer again, so ranks that have several transfers with each
  /// peer can wait for each other in a circle. A group is safe if it fits one kernel, or has one
  /// transfer for each peer and direction. With two ranks there is no circle.
  [[nodiscard]] std::optional<batch_limit> limit_for(const call& c) const {
    if (state_->loaded_version >= since::transfers_keep_order || state_->size <= 2) return {};
    // A kernel has room for 254 work batches, less one for each of up to 64 channels. A peer takes
    // one, and one more for each 16 KiB at worst. `c.count` covers all ranks.
    constexpr double room = 190;
    const double of_bytes = static_cast<double>(c.count) * c.type.size / 16384 / room;
    const double of_expert = state_->size / room;
    const double fitting = (1 - of_bytes) / of_expert;
    return batch_limit{fitting < 1 ? 1 : static_cast<int>(fitting), of_bytes, of_expert};
  }

  // Opening a group only counts a level, and cannot fail.
  void begin_batch() const { static_cast<void>(ncclGroupStart()); }

  [[nodiscard, SPANCL_DETAIL_INLINE]] status end_batch(status result) const {
    const ncclResult_t ended = ncclGroupEnd();
    return result != ncclSuccess ? result : ended;
  }

  [[SPANCL_DETAIL_INLINE]] void complete(status result) const {
    if (result != ncclSuccess) [[unlikely]]
      state_->complete(result);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] const char* obstacle(const call& c) const {
    if (!is_float8(c.type.type) || c.op.code == op_code::none) return nullptr;
    if (!state_->has(since::float8))
      return "reducing FP8 needs NCCL 2.24 or later, in both header and library";
    if (c.op.code == op_code::premul_sum && state_->size == 1)
      return "NCCL cannot scale FP8 on a communicator of one rank";
    return nullptr;
  }

  [[nodiscard]] device_guard prepare(const call& c) const {
    const std::optional<bool>& is_blocking = state_->is_blocking;
    if (is_blocking == false && stream_ == cudaStreamPerThread) {
      throw argument_error(state_->message(c, nccl_state::per_thread_stream_refusal));
    }
    if (open_batch* batch = state_->batch(); batch != nullptr && is_blocking.has_value()) {
      if (batch->is_nccl_blocking == !*is_blocking) {
        throw argument_error(
            state_->message(c, "one group cannot hold blocking and non-blocking communicators"));
      }
      batch->is_nccl_blocking = is_blocking;
    }
    if (state_->capture() != nullptr || c.route == strategy::send_recv || uses_transfers(c.kind))
      state_->may_have_unseen_transfers = true;
    return device_guard(state_->size == 1 ? state_->device : device_guard::leave_alone);
  }

  void launched() const {
    if (!state_->is_in_batch) state_->complete_job();
    if (state_->settings.watch != watch::completion) return;
    if (state_->is_in_batch) {
      state_->stream_in_batch = stream_;
    } else {
      state_->track(stream_);
    }
  }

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

  void require_may_block(const call& c) const {
    const device_guard guard(state_->device);
    if (state_->capture() != nullptr || is_capturing(stream_)) {
      throw argument_error(
          state_->message(c, "blocks the host, so it cannot be called during stream capture"));
    }
  }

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
  static bool uses_transfers(operation kind) {
    return is_any(kind, collective::gather, collective::scatter, collective::all_to_all,
                  collective::gather_v, collective::scatter_v, collective::all_to_all_v,
                  collective::all_to_all_along, collective::dispatch, collective::combine,
                  operation::transpose_layout, operation::exchange_routing);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] bool is_root(const call& c) const {
    return c.root == state_->rank;
  }

  template <class Launch>
  [[nodiscard, SPANCL_DETAIL_INLINE]] status reduce_with(const call& c, std::size_t elements,
                                                         Launch launch_with) const {
    if (elements == 0) return ncclSuccess;
    const std::size_t count = elements * c.type.lanes;
    const ncclDataType_t type = reduced_as(c.type.type);
    if (c.op.code != op_code::premul_sum) {
      // NCCL's shortcut for one rank cannot average FP8, and the mean of one value is its sum.
      const bool is_sum = is_float8(c.type.type) && c.op.code == op_code::avg && state_->size == 1;
      return launch_with(count, type, is_sum ? ncclSum : to_nccl(c.op.code));
    }
    ncclRedOp_t op{};
    std::uint64_t host_factor = c.op.host_factor;
    const bool is_on_device = c.op.device_factor != nullptr;
    status result = ncclRedOpCreatePreMulSum(
        &op, is_on_device ? const_cast<void*>(c.op.device_factor) : &host_factor, type,
        is_on_device ? ncclScalarDevice : ncclScalarHostImmediate, state_->handle);
    if (result != ncclSuccess) return result;
    result = launch_with(count, type, op);
    if (result == ncclInProgress) complete(std::exchange(result, ncclSuccess));
    // The call has copied the op, even if it is only queued in a group.
    const ncclResult_t destroyed = ncclRedOpDestroy(op, state_->handle);
    return result != ncclSuccess ? result : destroyed;
  }

  nccl_state* state_;
  cudaStream_t stream_;
};

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
