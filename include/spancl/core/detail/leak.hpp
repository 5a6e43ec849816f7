#pragma once

#include <spancl/core/detail/macros.hpp>

#include <atomic>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// For what must never be destroyed, such as a forked child's copy of its parent's objects.
template <class Owner>
Owner& leak(Owner owner) {
  struct node {
    Owner kept;
    node* next;
  };
  static std::atomic<node*> last = nullptr;  // so that a leak checker finds them all
  auto* const added = new node{std::move(owner), nullptr};
  added->next = last.exchange(added);
  return added->kept;
}

}  // namespace SPANCL_NAMESPACE::detail
