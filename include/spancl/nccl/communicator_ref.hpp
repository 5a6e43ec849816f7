#pragma once

#include <spancl/fwd.hpp>
#include <spancl/nccl/detail/communicator_base.hpp>

#include <source_location>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {
struct group_plan;
}

namespace SPANCL_NCCL_NAMESPACE {

/// A reference to a GPU communicator, together with a stream and perhaps a label.
///
/// Every `communicator` converts to one, and every collective accepts it. It is cheap to copy and
/// is not a template, so it is the type for function parameters. It survives a move of the
/// communicator, and its calls throw once that has been closed, destroyed or assigned to.
class communicator_ref
    : public detail::bases::nccl_communicator_base<communicator_ref,
                                                   detail::nccl_state::reference> {
 public:
  /// Returns a reference to the same communicator whose calls go on `stream`.
  [[nodiscard]] communicator_ref on(cudaStream_t stream) const { return {state(), stream, label_}; }

  /// Returns a reference to the same communicator and stream whose calls carry the label `text`, in
  /// place of any that this has.
  ///
  /// The ranks compare a call's label as they do its count, and so do the two ends of a transfer.
  /// Messages, reports and traces show it, up to 160 bytes. The text is copied, and an empty one is
  /// no label. The communicators that are made from the result do not inherit it.
  [[nodiscard]] communicator_ref labelled(std::string_view text) const {
    return {state(), stream_, state().history.add_label(text)};
  }

 private:
  friend detail::access;
  template <class, class>
  friend class communicator;

  communicator_ref(detail::nccl_state& state, cudaStream_t stream,
                   detail::label_id label = detail::label_id::none)
      : nccl_communicator_base(detail::nccl_state::reference(state)),
        stream_(stream),
        label_(label) {
    state.note_stream(stream);
  }

  [[nodiscard, SPANCL_DETAIL_INLINE]] detail::nccl_backend backend(
      detail::operation kind, std::source_location where) const {
    state(kind, where).admit_reference(kind, where);
    return {*state_, stream_, label_};
  }

  /// Defined with `communicator`, so that the collectives need not include it.
  [[nodiscard]] inline communicator<> make_child(const detail::group_plan& plan) const;

  cudaStream_t stream_;
  detail::label_id label_;
};

}  // namespace SPANCL_NCCL_NAMESPACE
