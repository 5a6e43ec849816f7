#pragma once

#include <spancl/core/config.hpp>
#include <spancl/core/error.hpp>
#include <spancl/detail/cuda/runtime.hpp>

#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <memory>
#include <mutex>
#include <type_traits>
#include <vector>

namespace SPANCL_NAMESPACE {

namespace detail {
template <class StreamPolicy, class ConfigPolicy>
class policy_pair;
}

/// The stream policy that puts every call on one stream of the caller's.
///
/// Children share the stream, and it must outlive its use. A plain `cudaStream_t` also stands for
/// this policy.
class fixed_stream {
 public:
  /// Uses `stream`.
  explicit fixed_stream(cudaStream_t stream) : stream_(stream) {}
  /// Uses the default stream.
  fixed_stream() = default;

 private:
  template <class, class>
  friend class detail::policy_pair;

  [[nodiscard]] detail::stream_share acquire(int /*device*/, bool /*is_high_priority*/) const {
    return {detail::stream_share(), stream_};
  }

  cudaStream_t stream_ = nullptr;
};

/// The stream policy that creates a stream for each communicator, and destroys it at teardown.
///
/// The stream is `cudaStreamNonBlocking`, so it is not ordered with the default stream. It has the
/// highest priority if the group's config sets `config::is_high_priority_stream`.
class owned_stream {
  template <class, class>
  friend class detail::policy_pair;

  [[nodiscard]] static detail::stream_share acquire(int device, bool is_high_priority) {
    return detail::create_stream(device, is_high_priority);
  }
};

/// A set of non-blocking streams that `pooled_stream` hands out in turn.
///
/// There is a set for each device and priority, and each stream is created on first use. The pool
/// is thread-safe. Its copies share the streams, which live as long as anything uses them.
class stream_pool {
 public:
  /// Makes a pool of that many streams for each device and priority. Throws `argument_error` unless
  /// the number is positive.
  explicit stream_pool(int streams_per_device = 32) : shared_(std::make_shared<state>()) {
    if (streams_per_device < 1) {
      throw argument_error(detail::concat("stream_pool: needs at least 1 stream per device, not ",
                                          streams_per_device));
    }
    shared_->capacity = static_cast<std::size_t>(streams_per_device);
  }

  // There is no move constructor, so a pool that was moved from still has its streams.
  /// Shares the other pool's streams.
  stream_pool(const stream_pool&) = default;
  /// Shares the other pool's streams from now on.
  stream_pool& operator=(const stream_pool&) = default;
  ~stream_pool() = default;

 private:
  friend class pooled_stream;

  struct stream_list {
    std::vector<detail::stream_share> streams;
    std::size_t taken = 0;
  };

  struct state {
    std::mutex mutex;
    std::size_t capacity = 0;
    std::vector<stream_list> lists;  // two for each device
  };

  [[nodiscard]] detail::stream_share next(int device, bool is_high_priority) const {
    const std::lock_guard lock(shared_->mutex);
    const std::size_t index = (2 * static_cast<std::size_t>(device)) + (is_high_priority ? 1 : 0);
    if (shared_->lists.size() <= index) shared_->lists.resize(index + 1);
    stream_list& from = shared_->lists[index];
    if (from.streams.size() < shared_->capacity) {
      from.streams.push_back(detail::create_stream(device, is_high_priority));
    }
    return from.streams[from.taken++ % shared_->capacity];
  }

  std::shared_ptr<state> shared_;
};

/// The stream policy that gives each communicator the next stream of a pool, for its whole life.
///
/// More streams for one communicator would gain nothing, because NCCL runs a communicator's calls
/// one after another.
class pooled_stream {
 public:
  /// Shares the streams of `pool`.
  explicit pooled_stream(const stream_pool& pool) : pool_(pool) {}

 private:
  template <class, class>
  friend class detail::policy_pair;

  [[nodiscard]] detail::stream_share acquire(int device, bool is_high_priority) const {
    return pool_.next(device, is_high_priority);
  }

  stream_pool pool_;
};

/// A type that chooses the stream for a communicator's calls.
///
/// It is `fixed_stream`, `owned_stream`, `pooled_stream`, or a callable that returns a
/// `cudaStream_t`, such as a framework's current stream. The callable takes nothing or the device,
/// and is asked at every call. A `communicator_ref` keeps the answer that was given when it was
/// made. Children inherit the policy.
template <class Policy>
concept stream_policy =
    std::same_as<Policy, fixed_stream> || std::same_as<Policy, owned_stream> ||
    std::same_as<Policy, pooled_stream> || std::is_invocable_r_v<cudaStream_t, const Policy&> ||
    std::is_invocable_r_v<cudaStream_t, const Policy&, int>;

/// The policy that an argument stands for: `fixed_stream` for a `cudaStream_t`, and else its own
/// type.
template <class Argument>
using stream_policy_t =
    std::conditional_t<std::is_convertible_v<Argument, cudaStream_t>, fixed_stream, Argument>;

/// What `connect` and `adopt` take for their stream: a `stream_policy` or a `cudaStream_t`.
template <class Argument>
concept stream_argument = stream_policy<stream_policy_t<Argument>>;

}  // namespace SPANCL_NAMESPACE
