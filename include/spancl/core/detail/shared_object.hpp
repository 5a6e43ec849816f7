#pragma once

#include <spancl/core/detail/macros.hpp>

#include <dlfcn.h>

namespace SPANCL_NAMESPACE::detail {

// Weak, so that nobody has to link libdl. A process that lacks it cannot unload anything.
[[gnu::weakref("dladdr")]] static int weak_dladdr(const void*, Dl_info*) noexcept;
[[gnu::weakref("dlopen")]] static void* weak_dlopen(const char*, int) noexcept;
[[gnu::weakref("dlsym")]] static void* weak_dlsym(void*, const char*) noexcept;
[[gnu::weakref("dlerror")]] static char* weak_dlerror() noexcept;

/// What the dynamic linker would now bind `name` to, or null.
inline void* find_symbol(const char* name) {
  return weak_dlsym != nullptr ? weak_dlsym(RTLD_DEFAULT, name) : nullptr;
}

/// Makes `dlclose` leave the shared object that holds `address` in memory.
inline void keep_loaded(const void* address) {
  Dl_info object{};
  if (weak_dladdr == nullptr || weak_dladdr(address, &object) == 0) return;
  // It fails for the main program, which needs no keeping.
  if (weak_dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) == nullptr) {
    weak_dlerror();
  }
}

/// For whatever will run the caller's code later: a virtual function, a deleter or a thread. It is
/// hidden so that each shared object calls its own copy.
[[gnu::visibility("hidden")]] inline void keep_this_code_loaded() {
  [[maybe_unused]] static const bool is_kept = (keep_loaded("an address in this object"), true);
}

}  // namespace SPANCL_NAMESPACE::detail
