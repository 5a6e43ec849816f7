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

#if defined(SUBSPAN_OF_TEMPORARY)
  // error: deleted
  const auto part = spancl::device_buffer<float>(8).subspan(0, 4);
#else
  spancl::device_buffer<float> whole(8);
  const auto part = whole.subspan(0, 4);
#endif
  spancl::all_reduce(ref, part, spancl::sum);
}
