#pragma once

#include <spancl/nccl/detail/namespace.hpp>

#ifdef SPANCL_LOAD_NCCL
#include <spancl/core/detail/error_context.hpp>
#include <spancl/nccl/detail/library.hpp>

#include <source_location>
#include <string>
#endif

namespace SPANCL_NCCL_NAMESPACE {

#ifdef SPANCL_LOAD_NCCL

/// Opens NCCL, and returns its version as `ncclGetVersion` gives it. It needs no GPU.
///
/// Only a program that defines `SPANCL_LOAD_NCCL` in every file has this function. Such a program
/// does not link NCCL, and opens "libnccl.so.2" on first use unless it has called this. `path` is
/// searched for as `dlopen` does.
///
/// A file that cannot be opened, or is no NCCL 2.19 or later, is a `backend_error`, after which you
/// may try another. Once one is in use, any other is an `argument_error`. Any thread may call it.
inline int load_nccl(const std::string& path = "libnccl.so.2",
                     std::source_location where = std::source_location::current()) {
  return detail::with_context(detail::concat("load_nccl at ", where, ": "), [&] {
    // For an empty name, dlopen gives the program itself.
    if (path.empty() || path.find('\0') != std::string::npos)
      throw argument_error("the path is empty or holds a NUL character");
    return detail::find_nccl(path).version;
  });
}

#else

// clang-format off
/// Does not compile, since the program links NCCL.
template <class... Path>
int load_nccl(const Path&... /*path*/) {
  static_assert(sizeof...(Path) + 1 == 0, "spancl: load_nccl needs SPANCL_LOAD_NCCL, defined in every file of the program");
  return 0;
}
// clang-format on

#endif

}  // namespace SPANCL_NCCL_NAMESPACE
