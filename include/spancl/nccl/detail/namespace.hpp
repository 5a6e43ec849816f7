#pragma once

#include <spancl/core/detail/namespace.hpp>

#include <nccl.h>

#if NCCL_VERSION_CODE < NCCL_VERSION(2, 19, 0)
#error "spancl needs NCCL 2.19 or later"
#endif

// The GPU backend's code depends on nccl.h, so its names hold that header's version. The linker
// then never gives one shared object the code of another that was built against a different one.
// The same goes for files that differ in SPANCL_LOAD_NCCL.
#define SPANCL_DETAIL_PASTE(prefix, version) prefix##version
#ifdef SPANCL_LOAD_NCCL
#define SPANCL_DETAIL_NCCL_TAG(version) SPANCL_DETAIL_PASTE(with_SPANCL_LOAD_NCCL_, version)
// A function's name does not otherwise hold the type that it returns.
namespace SPANCL_NAMESPACE {
inline namespace SPANCL_DETAIL_NCCL_TAG(NCCL_VERSION_CODE)
    __attribute__((abi_tag("SPANCL_LOAD_NCCL"))) {}
}  // namespace SPANCL_NAMESPACE
#else
#define SPANCL_DETAIL_NCCL_TAG(version) SPANCL_DETAIL_PASTE(nccl_, version)
#endif
#define SPANCL_NCCL_NAMESPACE SPANCL_NAMESPACE::inline SPANCL_DETAIL_NCCL_TAG(NCCL_VERSION_CODE)
#define SPANCL_NCCL_DETAIL_NAMESPACE \
  SPANCL_NAMESPACE::detail::inline SPANCL_DETAIL_NCCL_TAG(NCCL_VERSION_CODE)
