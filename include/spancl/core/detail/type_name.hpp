#pragma once

// Recognises another library's type where only its name tells it apart. Declaring such a type here
// instead would clash with that library's inline namespaces, or with a program's own `float3`.

#include <spancl/core/detail/macros.hpp>

#include <string_view>

namespace SPANCL_NAMESPACE::detail {

/// Ends in "[with T = NAME]" under g++ and nvcc, and in "[T = NAME]" under clang++.
template <class T>
constexpr const char* function_name_with() {
  return __PRETTY_FUNCTION__;
}

/// The qualified name of T.
template <class T>
consteval std::string_view type_name() {
  std::string_view name = function_name_with<T>();
  name.remove_prefix(name.rfind("T = ") + 4);
  name.remove_suffix(1);
  return name;
}

template <class T>
consteval bool name_has(std::string_view part) {
  return type_name<T>().rfind(part) != std::string_view::npos;
}

}  // namespace SPANCL_NAMESPACE::detail
