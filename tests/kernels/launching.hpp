// Runs a kernel to its end, for tests of what it computes.
#pragma once

#include "simulator/plain.hpp"

namespace conformance {

/// Ends the kernels so far, and fails if one could not be launched.
inline void finish_kernels() {
  ok(cudaGetLastError());
  ok(cudaDeviceSynchronize());
}

/// What a kernel leaves in `size` values that start as zero. They are its first argument.
template <class T, class... Parameters, class... Arguments>
std::vector<T> output_of(void (*kernel)(T*, Parameters...), dim3 grid, dim3 block, std::size_t size,
                         const Arguments&... arguments) {
  const buffer<T> out{std::vector<T>(size)};
  kernel<<<grid, block>>>(out, arguments...);
  finish_kernels();
  return out.read(nullptr);
}

/// `value_at(0)`, `value_at(1)` and so on.
template <class Function>
auto table_of(int size, const Function& value_at) {
  std::vector<decltype(value_at(0))> values(size);
  for (int index = 0; index < size; ++index) values[index] = value_at(index);
  return values;
}

}  // namespace conformance
