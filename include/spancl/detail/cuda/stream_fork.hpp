#pragma once

#include <spancl/detail/cuda/runtime.hpp>
#include <spancl/detail/state/scopes.hpp>

#include <source_location>
#include <string>

namespace SPANCL_NAMESPACE::detail {

/// The body of an `overlap`, for as long as it runs. Its work is ordered with the caller's only on
/// the two streams of the fork.
class open_fork {
 public:
  open_fork(scope_finder& scopes, cudaStream_t caller, cudaStream_t side,
            std::source_location where)
      : scopes_(scopes),
        caller_(as_nccl_reads(caller)),
        side_(side),
        where_(where),
        outer_(scopes.find().fork),
        own_outer_(set_scope(&open_scopes::fork, this)),
        shared_outer_(scopes.enter(&open_scopes::fork, this)) {}

  open_fork(const open_fork&) = delete;
  open_fork& operator=(const open_fork&) = delete;

  ~open_fork() {
    scopes_.leave(&open_scopes::fork, shared_outer_);
    set_scope(&open_scopes::fork, own_outer_);
  }

  /// True for a stream of this fork, or of one around it.
  [[nodiscard]] bool orders(cudaStream_t stream) const {
    for (const open_fork* fork = this; fork != nullptr; fork = fork->outer_) {
      if (as_nccl_reads(stream) == fork->side_ || as_nccl_reads(stream) == fork->caller_)
        return true;
    }
    return false;
  }

  /// Why a call on any other stream is refused.
  [[nodiscard]] std::string refusal() const {
    return concat("it is in the body of the overlap at ", where_,
                  ", but on a stream which that does not order; give this communicator to overlap, "
                  "or make the call on(the stream of the one that was given)");
  }

 private:
  scope_finder& scopes_;
  cudaStream_t caller_;
  cudaStream_t side_;
  std::source_location where_;
  open_fork* outer_;
  open_fork* own_outer_;
  open_fork* shared_outer_;
};

}  // namespace SPANCL_NAMESPACE::detail
