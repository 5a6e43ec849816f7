#pragma once

// Where NCCL's functions come from: the linker, or with SPANCL_LOAD_NCCL a file that is opened.

#include <spancl/core/detail/shared_object.hpp>
#include <spancl/nccl/detail/api.hpp>

#ifdef SPANCL_LOAD_NCCL
#include <spancl/core/detail/leak.hpp>
#include <spancl/nccl/detail/loaded_library.hpp>

#include <mutex>
#include <optional>
#include <string>
#endif

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

// NOLINTBEGIN(bugprone-macro-parentheses): `member` is a name
#ifdef SPANCL_LOAD_NCCL

#define SPANCL_DETAIL_TAKE(member, symbol) api.member = file.require<decltype(api.member)>(#symbol);
#define SPANCL_DETAIL_TAKE_LATER(member, symbol, condition, ...) \
  if (api.condition) api.member = file.find<decltype(api.member)>(#symbol);

/// The first call that succeeds decides. Without `path`, it takes whichever that was.
inline nccl_api find_nccl(const std::optional<std::string>& path = {}) {
  struct chosen {
    loaded_library file;
    nccl_api api;
  };
  static std::mutex mutex;
  static const chosen* first = nullptr;  // outlives static communicators and buffers
  const std::lock_guard lock(mutex);
  if (first == nullptr) {
    const loaded_library file(path.value_or("libnccl.so.2"));
    nccl_api api{file.version()};
    SPANCL_DETAIL_NCCL_FUNCTIONS(SPANCL_DETAIL_TAKE)
    SPANCL_DETAIL_LATER_NCCL_FUNCTIONS(SPANCL_DETAIL_TAKE_LATER)
    first = &leak(chosen{file, api});
  } else if (path && !first->file.is_at(*path)) {
    throw argument_error(concat("cannot load NCCL from ", quote(*path), ", because ",
                                quote(first->file.path()),
                                " is in use; call load_nccl before anything that uses NCCL"));
  }
  return first->api;
}

#else

// Weak, so that a program still starts with a library that lacks them.
#define SPANCL_DETAIL_DECLARE(member, symbol, condition, ...) \
  [[gnu::weak]] ncclResult_t weak_##member(__VA_ARGS__) __asm__(#symbol);
SPANCL_DETAIL_LATER_NCCL_FUNCTIONS(SPANCL_DETAIL_DECLARE)
#undef SPANCL_DETAIL_DECLARE

/// Some linkers, such as mold, make a weak function null for good if the library lacks it then.
template <class Function>
Function* linked_or_found(Function* linked, const char* name) {
  // A static NCCL must not be completed with the functions of a shared one.
  if (linked != nullptr ||
      find_symbol("ncclGetVersion") != reinterpret_cast<void*>(&ncclGetVersion))
    return linked;
  return reinterpret_cast<Function*>(find_symbol(name));
}

#define SPANCL_DETAIL_TAKE(member, symbol) api.member = symbol;
#define SPANCL_DETAIL_TAKE_LATER(member, symbol, condition, ...) \
  if (api.condition) api.member = linked_or_found(weak_##member, #symbol);

inline nccl_api find_nccl() {
  nccl_api api;
  static_cast<void>(ncclGetVersion(&api.version));  // it fails only for a null pointer
  SPANCL_DETAIL_NCCL_FUNCTIONS(SPANCL_DETAIL_TAKE)
  SPANCL_DETAIL_LATER_NCCL_FUNCTIONS(SPANCL_DETAIL_TAKE_LATER)
  return api;
}

#endif
// NOLINTEND(bugprone-macro-parentheses)

#undef SPANCL_DETAIL_TAKE
#undef SPANCL_DETAIL_TAKE_LATER

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
