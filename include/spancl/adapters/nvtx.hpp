#pragma once

// Shows calls as ranges in Nsight Systems. This header needs NVTX 3, which is a header of the CUDA
// toolkit. Before glibc 2.34, link with `-ldl`.

#include <spancl/core/detail/text.hpp>
#include <spancl/core/observer.hpp>

#include <nvtx3/nvToolsExt.h>

#include <array>
#include <cstdio>

namespace SPANCL_NAMESPACE {

/// An observer that makes each call a range in the NVTX domain "spancl".
///
/// The range has a name such as `all_reduce on "tp", call 17 at step.cu:88`, with any label after
/// the first word, and the call's bytes as its payload. The observer is thread-safe.
class nvtx_observer final : public call_observer {
 public:
  /// Opens the call's range.
  void begin(const call_info& call) noexcept override {
    std::array<char, 512> name{};
    static_cast<void>(std::snprintf(
        name.data(), name.size(), "%.*s%s%.*s on \"%.*s\", call %llu at %s:%u",
        static_cast<int>(call.kind.size()), call.kind.data(), call.label.empty() ? "" : " ",
        static_cast<int>(call.label.size()), call.label.empty() ? "" : call.label.data(),
        static_cast<int>(call.group.size()), call.group.data(),
        static_cast<unsigned long long>(call.number),
        detail::without_folder(call.where.file_name()), call.where.line()));
    nvtxEventAttributes_t range{};
    range.version = NVTX_VERSION;
    range.size = sizeof(range);
    range.messageType = NVTX_MESSAGE_TYPE_ASCII;
    range.message.ascii = name.data();
    range.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
    range.payload.ullValue = call.bytes;
    nvtxDomainRangePushEx(domain_, &range);
  }

  /// Closes the call's range.
  void end(const call_info& /*call*/) noexcept override { nvtxDomainRangePop(domain_); }

 private:
  // Never destroyed, because every observer in the process gets the same one.
  nvtxDomainHandle_t domain_ = nvtxDomainCreateA("spancl");
};

}  // namespace SPANCL_NAMESPACE
