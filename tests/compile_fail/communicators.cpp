#include <spancl/spancl.hpp>

spancl::communicator<> make();

int rank_of(spancl::communicator_ref comm) { return comm.rank(); }

void use(cudaStream_t stream) {
#if defined(REF_FROM_TEMPORARY)
  // error: deleted
  const spancl::communicator_ref ref = make();
#elif defined(TEMPORARY_ON_STREAM)
  // error: deleted
  const spancl::communicator_ref ref = make().on(stream);
#else
  const auto owner = make();
  const spancl::communicator_ref ref = owner;
#endif
  rank_of(ref.on(stream).on(stream));  // a temporary reference owns nothing

#if defined(LOAD_NCCL_WHILE_LINKING_IT)
  // error: load_nccl needs SPANCL_LOAD_NCCL
  spancl::load_nccl("/opt/nccl/lib/libnccl.so.2");
#endif

#if defined(SUBSPAN_OF_TEMPORARY)
  // error: deleted
  const auto part = spancl::device_buffer<float>(8).subspan(0, 4);
#else
  spancl::device_buffer<float> whole(8);
  const auto part = whole.subspan(0, 4);
#endif
  spancl::all_reduce(ref, part, spancl::sum);
}

void derive([[maybe_unused]] ncclComm_t raw, [[maybe_unused]] spancl::communicator_ref comm,
            [[maybe_unused]] const spancl::mesh& grid) {
#if defined(SPLIT_OF_HANDLE)
  // error: the first argument must be a communicator
  (void)spancl::split(raw, 0, 0);
#elif defined(SPLIT_BY_MESH_OF_HANDLE)
  // error: the first argument must be a communicator
  (void)spancl::split(raw, grid, "tp");
#elif defined(NEW_GROUP_OF_HANDLE)
  // error: the first argument must be a communicator
  (void)spancl::new_group(raw, {0});
#elif defined(SHRINK_OF_HANDLE)
  // error: the first argument must be a communicator
  (void)spancl::shrink(raw, {0});
#elif defined(CAPTURE_OF_HANDLE)
  // error: the first argument must be a communicator
  (void)spancl::capture(raw, [] {});
#elif defined(OVERLAP_OF_HANDLE)
  // error: the first argument must be a communicator
  (void)spancl::overlap(raw, nullptr, [] {});
#elif defined(WARM_UP_OF_HANDLE)
  // error: the first argument must be a communicator
  spancl::warm_up(raw, {8});
#else
  (void)spancl::split(comm, 0, 0);
  (void)spancl::split(comm, grid, "tp");
  (void)spancl::new_group(comm, {0});
  (void)spancl::shrink(comm, {0});
  (void)spancl::capture(comm, [] {});
  (void)spancl::overlap(comm, nullptr, [] {});
  spancl::warm_up(comm, {8});
#endif
}
