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

/// A stream policy: every call goes on one stream of the caller's, which must outlive its use.
/// A plain `cudaStream_t` stands for this policy too.
class fixed_stream {
 public:
  /// That stream.
  explicit fixed_stream(cudaStream_t stream) : stream_(stream) {}
  /// The default stream.
  fixed_stream() = default;

 private:
  template <class, class>
  friend class detail::policy_pair;

  [[nodiscard]] detail::stream_share acquire(int /*device*/, bool /*is_high_priority*/) const {
    return {detail::stream_share(), stream_};
  }

  cudaStream_t stream_ = nullptr;
};

/// A stream policy: each communicator creates a non-blocking stream, and destroys it at teardown.
class owned_stream {
  template <class, class>
  friend class detail::policy_pair;

  [[nodiscard]] static detail::stream_share acquire(int device, bool is_high_priority) {
    return detail::create_stream(device, is_high_priority);
  }
};

/// Non-blocking streams that are handed out round-robin, per device and priority, and created on
/// first use. Thread-safe. Copies share the streams, which live as long as anything uses them.
class stream_pool {
 public:
  /// Throws `argument_error` unless `streams_per_device` is positive.
  explicit stream_pool(int streams_per_device = 32) : shared_(std::make_shared<state>()) {
    if (streams_per_device < 1) {
      throw argument_error(detail::concat("stream_pool: needs at least 1 stream per device, not ",
                                          streams_per_device));
    }
    shared_->capacity = static_cast<std::size_t>(streams_per_device);
  }

  // There is no move constructor, so a pool that was moved from still has its streams.
  stream_pool(const stream_pool&) = default;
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

/// A stream policy: each communicator takes the pool's next stream and keeps it. More streams per
/// communicator would gain nothing, because NCCL runs a communicator's calls one after another.
class pooled_stream {
 public:
  /// Shares `pool`'s streams.
  explicit pooled_stream(const stream_pool& pool) : pool_(pool) {}

 private:
  template <class, class>
  friend class detail::policy_pair;

  [[nodiscard]] detail::stream_share acquire(int device, bool is_high_priority) const {
    return pool_.next(device, is_high_priority);
  }

  stream_pool pool_;
};

/// Answers "which stream?": one of the classes above, or a callable that is asked at every call,
/// such as a framework's current stream. The callable takes nothing, or the device.
template <class Policy>
concept stream_policy =
    std::same_as<Policy, fixed_stream> || std::same_as<Policy, owned_stream> ||
    std::same_as<Policy, pooled_stream> || std::is_invocable_r_v<cudaStream_t, const Policy&> ||
    std::is_invocable_r_v<cudaStream_t, const Policy&, int>;

}  // namespace SPANCL_NAMESPACE
