// A C interface over two collectives: for float alone, or for every type with ANY_SPAN or VISIT.

#include <spancl/collectives.hpp>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstddef>
#include <span>

namespace {

/// Runs `call` with a function that makes a buffer of an address and a count.
template <class Call>
int status_of([[maybe_unused]] ncclDataType_t type, Call call) try {
  [[maybe_unused]] const auto typed = [&]<class T>(std::type_identity<T>) {
    call([](void* data, std::size_t count) { return std::span(static_cast<T*>(data), count); });
  };
#if defined(ANY_SPAN)
  call([&](void* data, std::size_t count) {
    return spancl::any_span(data, count, spancl::dtype_of(type));
  });
#elif defined(VISIT)
  spancl::visit(type, typed);
#else
  typed(std::type_identity<float>());
#endif
  return 0;
} catch (const spancl::error&) {
  return 1;
}

}  // namespace

extern "C" int engine_all_reduce(const spancl::communicator_ref* comm, void* data,
                                 std::size_t count, ncclDataType_t type, ncclRedOp_t op) {
  return status_of(type, [&](auto buffer) { spancl::all_reduce(*comm, buffer(data, count), op); });
}

extern "C" int engine_all_gather_v(const spancl::communicator_ref* comm, void* in, void* out,
                                   const std::size_t* counts, ncclDataType_t type) {
  return status_of(type, [&](auto buffer) {
    const spancl::layout blocks(std::span(counts, static_cast<std::size_t>(comm->size())));
    spancl::all_gather_v(*comm, buffer(in, blocks.count(comm->rank())), buffer(out, blocks.total()),
                         blocks);
  });
}
