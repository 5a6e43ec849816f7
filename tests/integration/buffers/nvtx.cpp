// The test registers itself with NVTX as a profiler would.

#include "collectives/fixture.hpp"

#include <spancl/adapters/nvtx.hpp>

#include <catch2/catch_test_macros.hpp>

#include <memory>
#include <string>
#include <vector>

namespace fixture {
namespace {

std::vector<std::string> profiled;

nvtxDomainHandle_t create_domain(const char* name) {
  profiled.push_back(text("domain ", name));
  return reinterpret_cast<nvtxDomainHandle_t>(&profiled);
}

int push_range(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* range) {
  profiled.push_back(
      text(range->message.ascii, ": ", static_cast<long long>(range->payload.ullValue)));
  return 0;
}

int pop_range(nvtxDomainHandle_t /*domain*/) {
  profiled.emplace_back("pop");
  return 0;
}

int attach_profiler(NvtxGetExportTableFunc_t exported) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(exported(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  const auto set = [&](int slot, auto* function) {
    *reinterpret_cast<decltype(function)*>(table[slot]) = function;
  };
  set(NVTX_CBID_CORE2_DomainCreateA, create_domain);
  set(NVTX_CBID_CORE2_DomainRangePushEx, push_range);
  set(NVTX_CBID_CORE2_DomainRangePop, pop_range);
  return 1;
}

}  // namespace

TEST_CASE("nvtx_observer makes a range of each call") {
  InitializeInjectionNvtx2_fnptr = attach_profiler;
  const auto comm = start({.name = "100%s", .observer = std::make_shared<spancl::nvtx_observer>()});
  auto values = upload<int>({1, 2, 3});
  const int line = __LINE__ + 1;
  spancl::all_reduce(comm, values, spancl::sum);
  comm.synchronize();
  CHECK(profiled == std::vector<std::string>{
                        "domain spancl",
                        text("all_reduce on \"100%s\", call 1 at nvtx.cpp:", line, ": 12"), "pop"});
}

}  // namespace fixture
