// A libFuzzer target for the TCP store's parser and server:
//
//   clang++ -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
//       -Iinclude tests/unit/fuzz/store.cpp -o fuzz_store
//   ./fuzz_store -max_total_time=60

#include "store_fuzz.hpp"

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view fault = store_fuzz::check(std::string(data, data + size));
  if (!fault.empty()) throw std::logic_error(std::string(fault));
  return 0;
}
