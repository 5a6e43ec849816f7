#pragma once

#include <spancl/nccl/communicator_ref.hpp>
#include <spancl/nccl/detail/entries.hpp>
#include <spancl/policies/config.hpp>
#include <spancl/policies/config_overrides.hpp>
#include <spancl/policies/stream.hpp>

#include <nccl.h>

#include <memory>
#include <source_location>
#include <string_view>
#include <type_traits>
#include <utility>

namespace SPANCL_NCCL_NAMESPACE {

/// One rank of a group of GPUs, with the stream that its calls go on.
///
/// `connect`, `borrow` and `adopt` make one, and `split`, `new_group` and `shrink` make one from
/// another. The policies are `fixed_stream` and `default_config` unless others are given. One
/// thread at a time may use it.
///
/// It can be moved but not copied. It is empty when it was default-constructed, moved from or
/// closed. Calls on an empty one throw `argument_error`, except for `failed` and `close`.
template <class StreamPolicy, class ConfigPolicy>
class communicator
    : public detail::bases::nccl_communicator_base<communicator<StreamPolicy, ConfigPolicy>,
                                                   std::shared_ptr<detail::nccl_state>> {
  static_assert(stream_policy<StreamPolicy> && config_policy<ConfigPolicy>,
                "spancl: a communicator takes a stream policy, then a config policy");

 public:
  /// Makes an empty communicator.
  communicator() = default;
  communicator(const communicator&) = delete;
  communicator& operator=(const communicator&) = delete;
  /// Takes over the other communicator, and leaves it empty. References to it now refer to this
  /// one.
  communicator(communicator&&) noexcept = default;
  /// Closes this communicator as its destructor would, and then takes over the other.
  communicator& operator=(communicator&&) noexcept = default;
  /// Closes the communicator, and prints any error on standard error. While an exception unwinds
  /// the stack, the work in flight has at most 10 s to finish, and is then stopped.
  ~communicator() = default;

  /// Returns true unless the communicator is empty.
  explicit operator bool() const noexcept { return this->state_ != nullptr; }

  /// Returns a reference to this communicator whose calls go on `stream`.
  [[nodiscard]] communicator_ref on(cudaStream_t stream) const& { return {this->state(), stream}; }
  /// Does not compile, because a reference to a temporary would dangle.
  void on(cudaStream_t stream) const&& = delete;  // keep the communicator in a variable

  /// Returns a reference to this communicator, on the stream that it would use now, whose calls
  /// carry the label `text`. `communicator_ref::labelled` has the rules.
  [[nodiscard]] communicator_ref labelled(std::string_view text) const& {
    return on(this->stream()).labelled(text);
  }
  /// Does not compile, because a reference to a temporary would dangle.
  void labelled(std::string_view text) const&& = delete;  // keep the communicator in a variable

  /// Returns a reference to this communicator on the stream that it would use now.
  operator communicator_ref() const& { return on(this->stream()); }  // NOLINT(*-explicit-*)
  /// Does not compile, because a reference to a temporary would dangle.
  operator communicator_ref() const&& = delete;  // keep the communicator in a variable

  /// Waits for the work in flight, frees the handle unless it is borrowed, and leaves this empty.
  ///
  /// It throws if work was lost or the handle had to be leaked. While a `graph`, `registration`,
  /// `overlapped` or `communicator_cache` holds the handle, the last of them frees it instead.
  ///
  /// NCCL frees the handle only once the host's other ranks close theirs. After at most 2 s that
  /// goes on in the background, and an exit with status 0 waits for it under the timeout.
  void close(std::source_location where = std::source_location::current()) {
    if (!this->state_) return;
    detail::state_list only;
    only.push_back(release());
    detail::close_states(only, where);
  }

 private:
  friend detail::access;
  friend communicator_ref;
  template <class, class>
  friend class communicator_set;

  using policies = detail::policy_pair<StreamPolicy, ConfigPolicy>;

  communicator(std::shared_ptr<detail::nccl_state> state, std::shared_ptr<const policies> shared)
      : policies_(std::move(shared)) {
    this->state_ = std::move(state);
    if (!this->state_) return;
    stream_ = this->state_->policy_stream().get();
    this->state_->note_stream(stream_);
  }

  /// Leaves this empty.
  [[nodiscard]] std::shared_ptr<detail::nccl_state> release() {
    closed_ = this->state_->shared_from_this();
    this->state_->end_references();
    return std::move(this->state_);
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
    return {detail::make_child_state(backend(plan.origin.kind, plan.origin.where), plan, policies_),
            policies_};
  }

  [[nodiscard]] communicator share() const {
    static_cast<void>(this->state(detail::operation::cache_get));
    return {this->state_, policies_};
  }

  cudaStream_t stream_ = nullptr;
  std::shared_ptr<const policies> policies_;
  std::shared_ptr<detail::communicator_state> closed_;  // lets references throw rather than dangle
};

// The children of a reference keep its stream.
inline communicator<> communicator_ref::make_child(const detail::group_plan& plan) const {
  const auto policies = detail::make_policies(stream_, default_config{});
  return {detail::make_child_state({*state_, stream_}, plan, policies), policies};
}

}  // namespace SPANCL_NCCL_NAMESPACE
