#pragma once

#include <spancl/collectives/all_gather_v.hpp>
#include <spancl/collectives/all_to_all.hpp>
#include <spancl/collectives/gather.hpp>
#include <spancl/collectives/reduce_scatter_v.hpp>
#include <spancl/collectives/scatter.hpp>
#include <spancl/mpi/bool_vector.hpp>
#include <spancl/mpi/detail/reductions.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <type_traits>
#include <vector>

namespace SPANCL_NAMESPACE::detail::host {

/// The backend over MPI. A launch has finished when it returns, apart from a transfer in a group or
/// a batch, which waits for the end of that. What is too large for MPI's `int`s is composed from
/// the primitives that go piece by piece. So are gathers, scatters and all-to-alls in the window,
/// whose transfers are one exchange.
class mpi_backend {
 public:
  static constexpr memory_space memory = memory_space::host;
  static constexpr bool launches_block = true;
  static constexpr scalar factor_type(scalar element) {
    return is_small_float(element) ? scalar::float32 : element;
  }

  explicit mpi_backend(host_state& state, label_id label = label_id::none)
      : state_(state), label_(label) {}

  [[nodiscard]] host_state& state() const { return state_; }
  [[nodiscard]] label_id label() const { return label_; }
  [[nodiscard]] bool provides(operation /*kind*/) const { return true; }

  status launch(tag<operation::all_reduce>, const call& c, input in, output out) const {
    return in.count != 0 ? collect<host::all_reduce>(c, in, out) : 0;
  }

  status launch(tag<operation::reduce>, const call& c, input in, output out) const {
    return in.count != 0 ? collect<host::reduce>(c, in, out) : 0;
  }

  status launch(tag<operation::broadcast>, const call& c, input in, output out) const {
    return out.count != 0 ? collect<host::broadcast>(c, in, out) : 0;
  }

  status launch(tag<operation::all_gather>, const call& c, input in, output out) const {
    if (must_compose(c, out.count)) {
      return composition<operation::all_gather_v>::run(*this, c, in, cut(c, out, in.count));
    }
    return collect<host::all_gather>(c, in, out);
  }

  status launch(tag<operation::reduce_scatter>, const call& c, input in, output out) const {
    return reduce_blocks(c, cut(c, in, out.count), in.count, out);
  }

  status launch(tag<operation::reduce_scatter_v>, const call& c, packed_input ins,
                output out) const {
    return reduce_blocks(c, ins, ins.offset(state_.size), out);
  }

  status launch(tag<operation::gather> kind, const call& c, input in, output out) const {
    return collect_or_exchange<host::gather>(kind, c, in, out, must_compose(c, in.count * ranks()));
  }

  status launch(tag<operation::scatter> kind, const call& c, input in, output out) const {
    return collect_or_exchange<host::scatter>(kind, c, in, out,
                                              must_compose(c, out.count * ranks()));
  }

  status launch(tag<operation::all_to_all> kind, const call& c, input in, output out) const {
    return collect_or_exchange<host::all_to_all>(kind, c, in, out, must_compose(c, in.count));
  }

  // For these three, `c.count` is the layout's total, which even a rank without the buffer knows.

  status launch(tag<operation::all_gather_v>, const call& c, input in, packed_output outs) const {
    if (must_compose(c, c.count))
      return composition<operation::all_gather_v>::run(*this, c, in, outs);
    return collect<host::all_gather_v>(c, in, outs);
  }

  status launch(tag<operation::gather_v> kind, const call& c, input in, packed_output outs) const {
    return collect_or_exchange<host::gather_v>(kind, c, in, outs, must_compose_for_root(c));
  }

  status launch(tag<operation::scatter_v> kind, const call& c, packed_input ins, output out) const {
    return collect_or_exchange<host::scatter_v>(kind, c, ins, out, must_compose_for_root(c));
  }

  status launch(tag<operation::all_to_all_v>, const call& c, packed_input ins,
                packed_output outs) const {
    if (has_window(c)) return composition<operation::all_to_all_v>::run(*this, c, ins, outs);
    return attempt(c, [&] {
      add_all_to_all_v(state_, c, ins, outs);
      finish_transfers(c);
    });
  }

  /// The ranks meet in `run_and_wait`.
  status launch(tag<operation::barrier>, const call& /*c*/, input /*in*/, output /*out*/) const {
    return 0;
  }

  status launch(tag<operation::send>, const call& c, input in, output /*out*/) const {
    return transfer(c, in);
  }

  status launch(tag<operation::recv>, const call& c, input /*in*/, output out) const {
    return transfer(c, out);
  }

  void begin_group() const { state_.transfers.hold(); }

  [[nodiscard]] status end_group(const call& c, status /*result*/) const {
    state_.transfers.release();
    return attempt(c, [&] {
      if (!uses_window(c)) return finish_transfers(c);
      if (!state_.transfers.is_held()) shared_exchange(state_, c);
    });
  }

  [[nodiscard]] int passes_per_launch() const { return std::numeric_limits<int>::max(); }
  [[nodiscard]] int launch_for(const call& /*c*/) const { return 0; }

  /// A launch that fails throws, so its status is always 0.
  void complete(status /*result*/) const {
    if (!state_.in_batch.is_member()) state_.confirm();
  }

  [[nodiscard]] const char* obstacle(const call& /*c*/) const {
    return state_.audit.has_mpi_ended() ? "MPI_Finalize has been called" : nullptr;
  }

  void prepare(const call& /*c*/, open_scopes /*open*/) const {}
  [[nodiscard]] absent select_device() const { return {}; }

  void launching() const {}
  void launched() const {}

  void copy(const call& /*c*/, const strided_copy& rows) const {
    for (std::size_t row = 0; row < rows.rows; ++row) {
      copy_bytes(rows.from + (row * rows.from_pitch), rows.to + (row * rows.to_pitch), rows.bytes);
    }
  }

  [[nodiscard]] bool is_out_of_hosts_reach(const void* /*address*/) const { return false; }

  void require_may_block(const call& c) const {
    if (const char* cause = obstacle(c)) throw argument_error(state_.message(c, cause));
  }

  [[nodiscard]] std::byte* stage(const call& /*c*/, std::size_t bytes) const {
    return state_.staging.reserve(bytes);
  }

  void run_and_wait(staged_launch<mpi_backend> work, const call& c, input in, output out) const {
    if (has_window(c)) {
      const std::uint32_t before = state_.window.step();
      work(*this, c, in, out);
      complete(attempt(c, [&] { shared_steps(state_, c).conclude(before); }));
    } else {
      attempt(c, [&] { state_.barrier(c); });
      complete(work(*this, c, in, out));
    }
  }

  void wait(const call& /*c*/) const {}

  template <class T>
  [[nodiscard]] auto allocate(std::size_t count) const try {
    if constexpr (std::is_same_v<T, bool>) {
      return mpi::bool_vector(count);
    } else if constexpr (std::is_default_constructible_v<T>) {
      return std::vector<T>(count);
    } else {
      return std::vector<T>(count, std::bit_cast<T>(std::array<std::byte, sizeof(T)>{}));
    }
  } catch (const std::bad_alloc&) {
    out_of_memory(count, sizeof(T));
  } catch (const std::length_error&) {
    out_of_memory(count, sizeof(T));
  }

 private:
  [[nodiscard]] std::size_t ranks() const { return static_cast<std::size_t>(state_.size); }

  /// True if `total` elements are too many for one MPI call, or none, which compose to nothing.
  [[nodiscard]] bool must_compose(const call& c, std::size_t total) const {
    return total == 0 || total * c.type.size > state_.piece_limit;
  }

  /// An idle rank need not know the element type, so all assume a large one.
  [[nodiscard]] bool must_compose_for_root(const call& c) const {
    return c.count == 0 || c.count > state_.piece_limit / std::max<std::size_t>(c.type.size, 256);
  }

  template <class Byte>
  static even_blocks<Byte> cut(const call& c, block<Byte> whole, std::size_t each) {
    return {whole.data, each, c.type.size};
  }

  /// Any exception fails the communicator, since the other ranks may be half way through the call.
  template <class Work>
  status attempt(const call& c, Work work) const {
    try {
      work();
      return 0;
    } catch (const std::exception& failure) {
      note_failure(c, failure);
      throw;
    }
  }

  [[gnu::cold, gnu::noinline]] void note_failure(const call& c,
                                                 const std::exception& failure) const {
    state_.stop();
    state_.health.fail(state_.message(c, failure.what()));
  }

  [[nodiscard]] bool has_window(const call& c) const {
    bool answer = false;
    attempt(c, [&] { answer = shares_memory(state_, c); });
    return answer;
  }

  /// All ranks come to the end of a collective's group, so its transfers can be one exchange there.
  [[nodiscard]] bool uses_window(const call& c) const {
    return !is_point_to_point(c.kind) && shares_memory(state_, c);
  }

  void finish_transfers(const call& c) const {
    if (state_.transfers.is_held() || state_.in_batch.is_open()) return;
    state_.transfers.start(state_, c);
    if (!state_.in_batch.is_member()) state_.transfers.finish(state_, c);
  }

  template <auto Run, class In, class Out>
  status collect(const call& c, const In& in, const Out& out) const {
    return attempt(c, [&] { Run(state_, c, in, out); });
  }

  template <auto Run, operation Kind, class In, class Out>
  status collect_or_exchange(tag<Kind>, const call& c, const In& in, const Out& out,
                             bool is_too_large) const {
    if (has_window(c) || is_too_large) return composition<Kind>::run(*this, c, in, out);
    return collect<Run>(c, in, out);
  }

  template <class Blocks>
  status reduce_blocks(const call& c, const Blocks& ins, std::size_t total, output out) const {
    if (must_compose(c, total * mpi_reduction::growth(c, state_.size))) {
      return composition<operation::reduce_scatter_v>::run(*this, c, ins, out);
    }
    return attempt(c, [&] { host::reduce_scatter(state_, c, ins, total, out); });
  }

  template <class Byte>
  status transfer(const call& c, block<Byte> message) const {
    return attempt(c, [&] {
      if (uses_window(c)) return state_.pair_with(c.peer).push(message.data, bytes_of(c, message));
      add_transfer(state_, c, message);
      finish_transfers(c);
    });
  }

  host_state& state_;
  label_id label_;
};

static_assert(backend<mpi_backend>);

}  // namespace SPANCL_NAMESPACE::detail::host
