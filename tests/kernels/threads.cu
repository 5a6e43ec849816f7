// How threads are numbered, part and meet: shuffles, votes, barriers and locks.
#include "launching.hpp"

#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cuda/barrier>

#include <source_location>

namespace conformance {
namespace {

constexpr unsigned all = 0xffffffff;

template <class Function>
__global__ void each_thread(int* out, Function function) {
  out[threadIdx.x] = static_cast<int>(function(static_cast<int>(threadIdx.x)));
}

/// Compares a function on one block's threads with one on the host.
template <class Function, class Reference>
void check_block(int threads, Function function, const Reference& reference,
                 std::source_location where = std::source_location::current()) {
  INFO("line " << where.line());
  CHECK(output_of(each_thread<Function>, 1, threads, threads, function) ==
        table_of(threads, [&](int thread) { return static_cast<int>(reference(thread)); }));
}

__global__ void number_threads(int* out) {
  const unsigned block = blockIdx.x + (gridDim.x * (blockIdx.y + (gridDim.y * blockIdx.z)));
  const unsigned thread = threadIdx.x + (blockDim.x * (threadIdx.y + (blockDim.y * threadIdx.z)));
  unsigned lane = 0;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  atomicAdd(&out[(block * blockDim.x * blockDim.y * blockDim.z) + thread], 1 + lane);
}

TEST_CASE("every thread of every block runs once") {
  CHECK(output_of(number_threads, {2, 3, 4}, {5, 3, 7}, 24 * 105) ==
        table_of(24 * 105, [](int at) { return 1 + (at % 105 % 32); }));
}

#define LANE_MASK(name)                           \
  [] __device__(int) {                            \
    unsigned lanes = 0;                           \
    asm("mov.u32 %0, %%" name ";" : "=r"(lanes)); \
    return lanes;                                 \
  }

TEST_CASE("the masks of a lane") {
  check_block(32, LANE_MASK("lanemask_eq"), [](int t) { return 1U << t; });
  check_block(32, LANE_MASK("lanemask_lt"), [](int t) { return (1U << t) - 1; });
  check_block(32, LANE_MASK("lanemask_le"), [](int t) { return (2U << t) - 1; });
  check_block(32, LANE_MASK("lanemask_gt"), [](int t) { return ~((2U << t) - 1); });
  check_block(32, LANE_MASK("lanemask_ge"), [](int t) { return all << t; });
  check_block(5, [] __device__(int) { return __activemask(); }, [](int) { return 31; });
}

TEST_CASE("shuffles keep to their segments") {
  for (const int width : {2, 8, 32}) {
    for (const int step : {0, 1, 3, 31}) {
      CAPTURE(width, step);
      check_block(
          64, [=] __device__(int t) { return __shfl_up_sync(all, t, step, width); },
          [=](int t) { return t % width >= step ? t - step : t; });
      check_block(
          64, [=] __device__(int t) { return __shfl_down_sync(all, t, step, width); },
          [=](int t) { return (t % width) + step < width ? t + step : t; });
      check_block(
          64, [=] __device__(int t) { return __shfl_xor_sync(all, t, step, width); },
          [=](int t) { return (t ^ step) / width <= t / width ? t ^ step : t; });
      check_block(
          64, [=] __device__(int t) { return __shfl_sync(all, t, t + step, width); },
          [=](int t) { return (t / width * width) + ((t + step) % width); });
    }
  }
}

TEST_CASE("votes, matches and reductions cover the lanes of their mask") {
  check_block(
      40, [] __device__(int t) { return __ballot_sync(all, t % 2); },
      [](int t) { return t < 32 ? 0xaaaaaaaa : 0xaa; });
  check_block(
      64, [] __device__(int t) { return __all_sync(all, t != 40); }, [](int t) { return t < 32; });
  check_block(
      64, [] __device__(int t) { return __any_sync(all, t == 40); }, [](int t) { return t >= 32; });
  check_block(
      64, [] __device__(int t) { return __uni_sync(all, t > 40); }, [](int t) { return t < 32; });
  check_block(
      32, [] __device__(int t) { return __match_any_sync(all, static_cast<long>(t / 4) << 40); },
      [](int t) { return 0xfU << (t / 4 * 4); });
  check_block(
      64,
      [] __device__(int t) {
        int same = 0;
        const unsigned lanes = __match_all_sync(all, t < 40, &same);
        return lanes ^ same;
      },
      [](int t) { return t < 32 ? all ^ 1U : 0; });
  check_block(
      32, [] __device__(int t) { return __reduce_add_sync(t < 8 ? 0xff : ~0xffU, t); },
      [](int t) { return t < 8 ? 28 : 496 - 28; });
  check_block(
      32, [] __device__(int t) { return __reduce_min_sync(all, 5 - t); }, [](int) { return -26; });
  check_block(
      32, [] __device__(int t) { return __reduce_or_sync(all, 1U << (t / 2)); },
      [](int) { return 0xffff; });
  check_block(
      32,
      [] __device__(int) {
        unsigned chosen = 0;
        asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                     : "=r"(chosen));
        return __reduce_add_sync(all, chosen);
      },
      [](int) { return 1; });
}

__device__ __noinline__ int swap_on_the_left(int value) { return __shfl_xor_sync(all, value, 1); }
__device__ __noinline__ int swap_on_the_right(int value) { return __shfl_xor_sync(all, -value, 1); }

TEST_CASE("lanes meet from different branches, and after loops of different lengths") {
  check_block(
      32, [] __device__(int t) { return t % 2 == 0 ? swap_on_the_left(t) : swap_on_the_right(t); },
      [](int t) { return t % 2 == 0 ? -(t + 1) : t - 1; });
  check_block(
      32,
      [] __device__(int t) {
        volatile int count = 0;
        while (count < 300 * t) count = count + 1;
        return __shfl_sync(all, count, 31 - t);
      },
      [](int t) { return 300 * (31 - t); });
}

TEST_CASE("a barrier waits for the threads that have not ended, and can count") {
  check_block(
      100,
      [] __device__(int t) {
        __shared__ int values[100];
        values[t] = t;
        __syncthreads();
        return values[99 - t];
      },
      [](int t) { return 99 - t; });
  check_block(
      96,
      [] __device__(int t) {
        __shared__ int last;
        if (t >= 64) return 0;
        if (t == 63) last = 7;
        __syncthreads();
        return last;
      },
      [](int t) { return t < 64 ? 7 : 0; });
  check_block(
      100, [] __device__(int t) { return __syncthreads_count(t % 10 == 0); },
      [](int) { return 10; });
  check_block(
      100,
      [] __device__(int t) { return (2 * __syncthreads_and(t < 100)) + __syncthreads_and(t < 99); },
      [](int) { return 2; });
  check_block(
      100,
      [] __device__(int t) { return (2 * __syncthreads_or(t == 99)) + __syncthreads_or(t == 100); },
      [](int) { return 2; });
}

TEST_CASE("a named barrier joins a producer and a consumer, and no other warp") {
  check_block(
      96,
      [] __device__(int t) {
        __shared__ volatile int values[32];
        if (t / 32 == 0) {
          asm volatile("bar.sync 1, 64;" ::: "memory");
          return values[t];
        }
        if (t / 32 == 2) {
          values[t % 32] = t;
          asm volatile("bar.arrive 1, 64;" ::: "memory");
        }
        return -1;
      },
      [](int t) { return t < 32 ? t + 64 : -1; });
}

__global__ void count_under_lock(int* lock_and_count) {
  while (atomicCAS(lock_and_count, 0, 1) != 0) continue;
  __threadfence();
  volatile int& count = lock_and_count[1];
  count = count + 1;
  __threadfence();
  atomicExch(lock_and_count, 0);
}

TEST_CASE("a thread that spins lets the others run") {
  CHECK(output_of(count_under_lock, 2, 40, 2) == ints{0, 80});
  check_block(
      64,
      [] __device__(int t) {
        __shared__ volatile int flag;
        if (t == 0) flag = 0;
        __syncthreads();
        if (t == 63) flag = 9;
        while (flag == 0) __nanosleep(20);
        return flag;
      },
      [](int) { return 9; });
}

TEST_CASE("the clock moves") {
  check_block(
      1,
      [] __device__(int) {
        const long long start = clock64();
        while (clock64() == start) continue;
        return 1;
      },
      [](int) { return 1; });
}

namespace cg = cooperative_groups;

TEST_CASE("cooperative groups within a block") {
  check_block(
      128,
      [] __device__(int t) {
        return cg::reduce(cg::tiled_partition<64>(cg::this_thread_block()), t, cg::plus<int>());
      },
      [](int t) { return (t / 64 * 4096) + 2016; });
  check_block(
      64,
      [] __device__(int t) {
        return cg::reduce(cg::tiled_partition<8>(cg::this_thread_block()), t, cg::plus<int>());
      },
      [](int t) { return (t / 8 * 64) + 28; });
}

__global__ void reverse_through_shared(int* out, const int* in, bool with_barrier) {
  alignas(16) __shared__ int staged[256];
  const auto block = cg::this_thread_block();
  if (with_barrier) {
    __shared__ std::uint64_t room;  // a shared variable can have no constructor
    auto& arrived = reinterpret_cast<cuda::barrier<cuda::thread_scope_block>&>(room);
    if (block.thread_rank() == 0) init(&arrived, block.size());
    block.sync();
    cuda::memcpy_async(block, staged, in, cuda::aligned_size_t<16>(sizeof staged), arrived);
    arrived.arrive_and_wait();
  } else {
    cg::memcpy_async(block, staged, in, sizeof staged);
    cg::wait(block);
  }
  out[threadIdx.x] = staged[255 - threadIdx.x];
}

TEST_CASE("asynchronous copies reach shared memory") {
  const buffer<> in(table_of(256, [](int at) { return at; }));
  for (const bool with_barrier : {false, true}) {
    CHECK(output_of(reverse_through_shared, 1, 256, 256, in, with_barrier) ==
          table_of(256, [](int at) { return 255 - at; }));
  }
}

}  // namespace
}  // namespace conformance
