// Not the whole of spancl.hpp, which would double the time of each case.
#include <spancl/collectives/all.hpp>
#include <spancl/nccl/communicator.hpp>

#include <array>
#include <complex>
#include <cstdint>
#include <functional>
#include <span>

struct point {
  float x, y;
};

struct buffers {
  std::span<float> floats;
  std::span<int> ints;
  std::span<std::int16_t> shorts;
  std::span<bool> flags;
  std::span<std::complex<float>> waves;
  std::span<point> points;
};

void ops(spancl::communicator_ref comm, const buffers& of) {
#if defined(LAMBDA)
  // error: the op must be sum, prod, minimum, maximum, avg, premul_sum, logical_and or logical_or
  spancl::all_reduce(comm, of.floats, [](float a, float b) { return a + b; });
#elif defined(OP_LEFT_OUT)
  // error: the op must be sum, prod
  spancl::all_reduce(comm, of.floats, of.floats);
#elif defined(SUM_OF_INT16)
  // error: this element type can be moved but not reduced
  spancl::all_reduce(comm, of.shorts, spancl::sum);
#elif defined(SUM_OF_STRUCT)
  // error: this element type can be moved but not reduced
  spancl::reduce_scatter_v(comm, of.points, of.points, {1, 2}, spancl::sum);
#elif defined(SUM_OF_BOOL)
  // error: bool reduces only with logical_and or logical_or
  (void)spancl::all_reduce_value(comm, true, spancl::sum);
#elif defined(OR_OF_INT)
  // error: logical_and and logical_or reduce only bool
  spancl::reduce(comm, of.ints, of.ints, spancl::logical_or, 0);
#elif defined(PRODUCT_OF_COMPLEX)
  // error: complex numbers reduce only with sum or avg
  spancl::reduce_scatter(comm, of.waves, of.waves, spancl::prod);
#elif defined(RUN_TIME_OP_ON_COMPLEX)
  // error: a run-time op needs real numbers; name the op for bool and complex elements
  spancl::all_reduce(comm, of.waves, ncclSum);
#elif defined(FRACTION_OF_INT)
  // error: the factor of premul_sum does not fit the element type
  spancl::all_reduce(comm, of.ints, spancl::premul_sum(0.5));
#elif defined(DEVICE_FACTOR_OF_OTHER_TYPE)
  // error: the factor of premul_sum does not fit the element type
  spancl::all_reduce(comm, of.floats, spancl::premul_sum(spancl::device_scalar(of.ints.data())));
#elif defined(FUNCTOR_OF_OTHER_TYPE)
  // error: the op is for another element type than the buffer's
  spancl::all_reduce(comm, of.floats, std::plus<int>());
#elif defined(NO_NCCL_TYPE)
  // error: NCCL has no type for this element; it can only be moved, as bytes
  static_assert(spancl::nccl_type_v<std::int16_t> == ncclUint8);
#elif defined(NO_NCCL_OP)
  // error: NCCL has no constant for this op
  static_assert(spancl::nccl_op_v<spancl::premul_sum<float>> == ncclSum);
#elif defined(FUSED_WITHOUT_NVCC)
  // error: launch kernels on the GPU, so compile this file with nvcc
  spancl::all_reduce(comm, spancl::fused(std::array{of.floats}), spancl::sum);
#elif defined(ORDER_WITHOUT_NVCC)
  // error: so compile this file with nvcc
  spancl::reduce_scatter(comm, of.floats, of.floats,
                         spancl::sent_as<spancl::bfloat16_bits>(spancl::sum));
#elif defined(FUSED_ROUTING_WITHOUT_NVCC)
  // error: so compile this file with nvcc
  spancl::dispatch(comm, of.floats, of.floats, spancl::fused(spancl::routing()));
#elif defined(FUSED_ON_ONE_SIDE)
  // error: the input and the output must both be fused
  spancl::all_gather(comm, spancl::fused(std::array{of.floats}), of.floats);
#elif defined(FUSED_BUFFER)
  // error: fused takes a random-access range of buffers
  spancl::broadcast(comm, spancl::fused(of.floats), 0);
#elif defined(FUSED_ALL_TO_ALL)
  // error: only all_reduce, broadcast, all_gather and reduce_scatter take fused lists
  spancl::all_to_all(comm, spancl::fused(std::array{of.floats}), of.floats);
#elif defined(FUSED_REDUCE)
  // error: only all_reduce, broadcast, all_gather and reduce_scatter take fused lists
  spancl::reduce(comm, spancl::fused(std::array{of.floats}), spancl::sum, 0);
#elif defined(ORDER_OF_A_VALUE)
  // error: take in_rank_order and sent_as
  (void)spancl::all_reduce_value(comm, 1.0F, spancl::in_rank_order(spancl::sum));
#elif defined(ORDER_OF_PREMUL_SUM)
  // error: do not take premul_sum
  spancl::all_reduce(comm, of.floats, spancl::in_rank_order(spancl::premul_sum(2)));
#elif defined(FUNCTOR_FOR_OTHER_ELEMENTS)
  // error: a functor that makes one element of two
  spancl::all_reduce(comm, of.points, spancl::in_rank_order(std::bit_or<>()));
#elif defined(FUNCTION_ON_THE_GPU)
  // error: a kernel cannot call a function by its address on the host
  spancl::all_reduce(comm, of.ints, spancl::in_rank_order(+[](int a, int b) { return a + b; }));
#elif defined(FUNCTOR_ON_ANY_SPAN)
  // error: a functor needs buffers whose element type is known
  spancl::all_reduce(comm, spancl::any_span(of.ints), spancl::in_rank_order(std::bit_or<>()));
#elif defined(SENT_AS_OF_INTS)
  // error: sent_as needs buffers of float
  spancl::all_reduce(comm, of.ints, spancl::sent_as<spancl::float16_bits>(spancl::sum));
#elif defined(SENT_AS_INT16)
  // error: sent_as sends as __half
  spancl::all_reduce(comm, of.floats, spancl::sent_as<std::int16_t>(spancl::sum));
#else
  spancl::all_gather(comm, of.shorts, of.shorts);
  spancl::all_gather_v(comm, of.points, of.points, {1, 2});
  (void)spancl::all_reduce_value(comm, true, spancl::logical_or);
  spancl::reduce_scatter(comm, of.waves, of.waves, spancl::avg);
  spancl::all_reduce(comm, of.floats, ncclSum);
  spancl::all_reduce(comm, of.ints, spancl::premul_sum(2));
  spancl::all_reduce(comm, of.floats, spancl::premul_sum(spancl::device_scalar(of.floats.data())));
  spancl::all_reduce(comm, of.ints, std::plus<int>());
  static_assert(spancl::nccl_type_v<int> == ncclInt32 && spancl::nccl_op_v<std::plus<>> == ncclSum);
#endif
}
