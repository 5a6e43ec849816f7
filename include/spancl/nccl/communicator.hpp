#pragma once

#include <spancl/collectives/detail/communicator_base.hpp>
#include <spancl/collectives/detail/submit.hpp>
#include <spancl/core/detail/inlining.hpp>
#include <spancl/core/detail/std_parts.hpp>
#include <spancl/groups/detail/group_plan.hpp>
#include <spancl/nccl/detail/backend.hpp>
#include <spancl/nccl/detail/creation.hpp>
#include <spancl/nccl/detail/state.hpp>
#include <spancl/nccl/detail/teardown.hpp>
#include <spancl/policies/config.hpp>
#include <spancl/policies/stream.hpp>

#include <nccl.h>

#include <source_location>
#include <type_traits>
#include <utility>

namespace spancl::inline v1 {

template <stream_policy StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
class communicator;

class communicator_ref;

template <stream_policy StreamPolicy = fixed_stream, config_policy ConfigPolicy = default_config>
class communicator_set;

namespace detail {

/// The communicator that these arguments to a factory give.
template <class StreamArgument, class ConfigPolicy>
using communicator_for = communicator<stream_policy_t<StreamArgument>, ConfigPolicy>;

template <class StreamArgument, class ConfigPolicy>
auto make_policies(StreamArgument stream, ConfigPolicy config) {
  using stream_type = stream_policy_t<StreamArgument>;
  using pair = policy_pair<stream_type, ConfigPolicy>;
  return std::shared_ptr<const pair>(new pair{stream_type(std::move(stream)), std::move(config)});
}

/// What a GPU communicator and a reference to one have in common.
template <class Derived, class Pointer>
class nccl_communicator_base : public communicator_base<Pointer> {
 public:
  /// The CUDA device that this rank runs on.
  [[nodiscard]] int device() const { return this->state().device; }

  /// NCCL's handle, for raw calls. Null after a failure that released or lost it.
  [[nodiscard]] ncclComm_t native_handle() const { return this->state().handle; }

  /// The stream that a call made now would go on.
  [[nodiscard]] cudaStream_t stream() const { return backend_for(operation::query, {}).stream(); }

  /// Waits until `stream()` is idle. At the deadline, or on an error of NCCL's, it fails the
  /// communicator and throws, naming the pending call. Cannot be grouped or captured.
  void synchronize(std::source_location where = std::source_location::current()) const {
    const call c{.kind = operation::synchronize, .where = where};
    const nccl_backend backend = backend_for(c.kind, where);
    begin_blocking(backend, c);
    backend.wait(c);
  }

  /// Stops the work in flight and fails the communicator, without waiting for other ranks.
  /// A borrowed handle passes to the library, which frees it: do not use or destroy it again.
  void abort(std::source_location where = std::source_location::current()) const {
    const call c{.kind = operation::abort, .where = where};
    nccl_state& state = this->state(c.kind, where);
    require_ungrouped(state, c);
    state.mark_failed(state.message(c, "it was aborted"));
    if (state.resources) take_ownership(state);
    state.stop();
  }

 private:
  friend Derived;

  nccl_communicator_base() = default;
  explicit nccl_communicator_base(Pointer state) : communicator_base<Pointer>(state) {}
  [[nodiscard]] nccl_backend backend_for(operation kind, std::source_location where) const {
    return access::backend_of(static_cast<const Derived&>(*this), kind, where);
  }
};

}  // namespace detail

/// A communicator and a stream, without ownership. Cheap to copy; every collective accepts it.
/// It survives a move of the communicator, but not its destruction.
class communicator_ref
    : public detail::nccl_communicator_base<communicator_ref, detail::nccl_state*> {
 public:
  /// The same communicator on another stream.
  [[nodiscard]] communicator_ref on(cudaStream_t stream) const { return {*state_, stream}; }

 private:
  friend detail::access;
  template <stream_policy, config_policy>
  friend class communicator;

  communicator_ref(detail::nccl_state& state, cudaStream_t stream)
      : nccl_communicator_base(&state), stream_(stream) {
    state.note_stream(stream);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] detail::nccl_backend backend(
      detail::operation /*kind*/, std::source_location /*where*/) const {
    return {*state_, stream_};
  }

  /// Its children keep its stream. The state remembers the config policy for them.
  template <class Child = communicator<>>
  [[nodiscard]] Child make_child(const detail::group_plan& plan) const {
    auto policies = detail::make_policies(stream_, default_config{});
    return Child(detail::make_child_state(*state_, plan, *policies), policies);
  }

  cudaStream_t stream_;
};

/// One rank of a group of GPUs. Move-only, and empty when default-made, moved from or closed.
/// One thread at a time may use it.
///
/// Its destructor closes it, reporting errors on standard error; while an exception unwinds the
/// stack, it aborts instead of waiting for the work in flight.
template <stream_policy StreamPolicy, config_policy ConfigPolicy>
class communicator : public detail::nccl_communicator_base<communicator<StreamPolicy, ConfigPolicy>,
                                                           std::shared_ptr<detail::nccl_state>> {
 public:
  /// An empty communicator.
  communicator() = default;
  communicator(const communicator&) = delete;
  communicator& operator=(const communicator&) = delete;
  /// Leaves the other empty. References to it now refer to this one.
  communicator(communicator&&) noexcept = default;
  /// Closes this one first, as its destructor would.
  communicator& operator=(communicator&&) noexcept = default;
  ~communicator() = default;

  /// True unless it is empty.
  explicit operator bool() const noexcept { return this->state_ != nullptr; }

  /// This communicator on another stream.
  [[nodiscard]] communicator_ref on(cudaStream_t stream) const& { return {this->state(), stream}; }
  /// A reference to a temporary would dangle.
  void on(cudaStream_t stream) const&& = delete;  // keep the communicator in a variable

  /// This communicator on the stream that it would use now.
  operator communicator_ref() const& { return on(this->stream()); }  // NOLINT(*-explicit-*)
  /// A reference to a temporary would dangle.
  operator communicator_ref() const&& = delete;  // keep the communicator in a variable

  /// Waits for the work in flight, frees the handle unless it is borrowed, and leaves this empty.
  /// Throws if work was lost or the handle had to be leaked. While a `graph`, `registration`,
  /// `overlapped` or `communicator_cache` holds the handle, the last of them tears it down instead.
  void close(std::source_location where = std::source_location::current()) {
    if (this->state_.use_count() != 1) return this->state_.reset();
    closed_ = std::move(this->state_);
    detail::nccl_state* const only = closed_.get();
    detail::close_states({&only, 1}, where);
  }

 private:
  friend detail::access;
  friend communicator_ref;
  template <stream_policy, config_policy>
  friend class communicator_set;

  using policies = detail::policy_pair<StreamPolicy, ConfigPolicy>;

  communicator(std::shared_ptr<detail::nccl_state> state, std::shared_ptr<const policies> shared)
      : policies_(std::move(shared)) {
    this->state_ = std::move(state);
    if (!this->state_ || !this->state_->resources) return;
    stream_ = this->state_->resources->stream.get();
    this->state_->note_stream(stream_);
  }

  /// For a borrowed handle, which needs no policies until it has children.
  communicator(std::shared_ptr<detail::nccl_state> state, cudaStream_t stream) : stream_(stream) {
    this->state_ = std::move(state);
    this->state_->note_stream(stream);
  }

  [[nodiscard]] std::shared_ptr<const policies> policies_for_children() const {
    if constexpr (std::is_same_v<communicator, communicator<>>) {
      if (!policies_) return detail::make_policies(stream_, default_config{});
    }
    return policies_;
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] detail::nccl_backend backend(
      detail::operation kind, std::source_location where) const {
    detail::nccl_state& state = this->state(kind, where);
    if constexpr (!detail::stream_callable<StreamPolicy>) {
      return {state, stream_};
    } else {
      cudaStream_t now = nullptr;
      if constexpr (std::is_invocable_v<const StreamPolicy&>) {
        now = policies_->stream();
      } else {
        now = policies_->stream(state.device);
      }
      state.note_stream(now);
      return {state, now};
    }
  }

  [[nodiscard]] communicator make_child(const detail::group_plan& plan) const {
    const auto inherited = policies_for_children();
    return {detail::make_child_state(*this->state_, plan, *inherited), inherited};
  }

  [[nodiscard]] communicator share() const {
    static_cast<void>(this->state(detail::operation::cache_get));
    communicator second(this->state_, policies_for_children());
    second.stream_ = stream_;
    return second;
  }

  cudaStream_t stream_ = nullptr;
  std::shared_ptr<const policies> policies_;
  std::shared_ptr<detail::nccl_state> closed_;  // lets references throw rather than dangle
};

}  // namespace spancl::inline v1
