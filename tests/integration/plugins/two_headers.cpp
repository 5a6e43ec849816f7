#include <spancl/spancl.hpp>

#include <catch2/catch_test_macros.hpp>

spancl::support all_to_all_with_old_header(ncclComm_t handle);

TEST_CASE("libraries built against different headers each run their own code") {
  if (NCCL_VERSION_CODE < NCCL_VERSION(2, 28, 0)) SKIP("this nccl.h has no all-to-all either");
  const auto comm = spancl::connect();
  CHECK(spancl::supports(comm, spancl::collective::all_to_all) == spancl::support::native);
  CHECK(all_to_all_with_old_header(comm.native_handle()) == spancl::support::composed);
}
