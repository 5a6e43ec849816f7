#pragma once

#include <spancl/core/detail/macros.hpp>

namespace SPANCL_NAMESPACE::detail {

template <class Signature>
class function_ref;

/// C++26's view of a callable, for a parameter. It lets a function that takes one be compiled once,
/// and costs neither the allocation nor the compile time of `std::function`.
template <class Result, class... Arguments>
class function_ref<Result(Arguments...)> {
 public:
  template <class Callable>
  function_ref(const Callable& callable)  // NOLINT(google-explicit-constructor)
      : callable_(&callable), call_([](const void* erased, Arguments... arguments) -> Result {
          return (*static_cast<const Callable*>(erased))(arguments...);
        }) {}

  Result operator()(Arguments... arguments) const { return call_(callable_, arguments...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Arguments...);
};

}  // namespace SPANCL_NAMESPACE::detail
