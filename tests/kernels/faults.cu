// What the simulator says of a kernel's mistakes, and of what it lacks.
#include "launching.hpp"
#include "simulator/new_process.hpp"

#include <cassert>

namespace conformance {

/// In no_ptx.cu.
void launch_without_ptx();

template <class T>
__global__ void fill(T* out, T value) {
  out[(blockIdx.x * blockDim.x) + threadIdx.x] = value;
}

__global__ void copy(int* out, const int* in) { out[threadIdx.x] = in[threadIdx.x]; }

namespace {

/// `body` must end its process with these words, once the device is waited for.
template <class Body>
void expect_fault(const std::string& words, const Body& body,
                  std::source_location where = std::source_location::current()) {
  if (!on_simulator()) SKIP("a GPU gives only an error code");
  in_new_process(
      {},
      [&] {
        body();
        finish_kernels();
      },
      words, where);
}

TEST_CASE("an access outside an allocation names the kernel and the thread") {
  const buffer<> values(ints(70));
  const auto overrun = [&] { fill<int><<<3, 32>>>(values, 1); };
  expect_fault(
      "kernel void conformance::fill<int>(int*, int) in thread (6, 0, 0) of block (2, 0, 0) writes "
      "4 bytes",
      overrun);
  expect_fault("past the end of", overrun);
  expect_fault("st.global.u32", overrun);
  expect_fault("reads 4 bytes at 0x0, which is not device",
               [&] { copy<<<1, 1>>>(values, nullptr); });
  expect_fault("which is not device, pinned or managed", [&] {
    static int on_host = 0;
    copy<<<1, 1>>>(values, &on_host);
  });
  expect_fault("freed", [&] {
    int* stale = buffer<>{1};
    copy<<<1, 1>>>(values, stale);
  });
  expect_fault("which is misaligned",
               [&] { fill<double><<<1, 1>>>(reinterpret_cast<double*>(values + 1), 1); });
  expect_fault("from device 1", [&] {
    ok(cudaSetDevice(1));
    fill<int><<<1, 1>>>(values, 1);
  });
}

__global__ void overrun_shared(int index) {
  extern __shared__ volatile int dynamic[];
  dynamic[index] = 1;
}

__device__ __noinline__ int recurse(volatile int* depth) {
  return *depth > 0 ? recurse(depth) * *depth : 0;
}

__global__ void go_wrong(int how) {
  volatile int depth = 1;
  if (how == 0) assert(threadIdx.x != 3);
  if (how == 1) __trap();
  if (how == 2) depth = recurse(&depth);
  if (how == 3 && threadIdx.x == 0) __syncwarp(3);
  if (how == 3) __syncthreads();
  if (how == 4) __syncwarp(1);
}

TEST_CASE("other mistakes of a kernel are named") {
  expect_fault("outside its dynamic shared memory", [] { overrun_shared<<<1, 1, 16>>>(4); });
  expect_fault("thread (3, 0, 0) of block (0, 0, 0) fails the assertion `threadIdx.x != 3`",
               [] { go_wrong<<<1, 4>>>(0); });
  expect_fault("traps", [] { go_wrong<<<1, 1>>>(1); });
  expect_fault("overflows its stack", [] { go_wrong<<<1, 1>>>(2); });
  expect_fault("waits for threads that never come", [] { go_wrong<<<1, 2>>>(3); });
  expect_fault("thread (1, 0, 0) of block (0, 0, 0) is not in its own mask",
               [] { go_wrong<<<1, 2>>>(4); });
}

__global__ void use_what_is_lacking(int* out, int which) {
  if (which == 1) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%2}, {%0, %1};"
                 : "+r"(out[0]), "+r"(out[1])
                 : "r"(which));
  }
  if (which == 2) *out = tex1Dfetch<int>(*out, 0);
  if (which == 3) *reinterpret_cast<void**>(out) = malloc(4);
  if (which == 4) asm volatile("prmt.b32.f4e %0, %0, %0, %0;" : "+r"(*out));
  *out += 1;
}

TEST_CASE("what is not simulated is named, but only if it is executed") {
  CHECK(output_of(use_what_is_lacking, 1, 1, 1, 0) == ints{1});
  const buffer<> out{0, 0};
  expect_fault("needs tensor cores", [&] { use_what_is_lacking<<<1, 32>>>(out, 1); });
  expect_fault("needs textures", [&] { use_what_is_lacking<<<1, 1>>>(out, 2); });
  expect_fault("calls malloc", [&] { use_what_is_lacking<<<1, 1>>>(out, 3); });
  expect_fault("prmt.b32.f4e", [&] { use_what_is_lacking<<<1, 1>>>(out, 4); });
  expect_fault("cooperative launches are not simulated", [] {
    cudaLaunchAttribute cooperative{};
    cooperative.id = cudaLaunchAttributeCooperative;
    cooperative.val.cooperative = 1;
    const cudaLaunchConfig_t config{1, 1, 0, nullptr, &cooperative, 1};
    ok(cudaLaunchKernelEx(&config, go_wrong, -1));
  });
  expect_fault("has no PTX. Give nvcc -gencode arch=compute_80,code=compute_80",
               launch_without_ptx);
}

TEST_CASE("kernels race only if they touch the same bytes") {
  const buffer<> in(ints(64));
  const buffer<> out(ints(64));
  const stream left;
  const stream right;
  copy<<<1, 32, 0, left>>>(out, in);
  copy<<<1, 32, 0, right>>>(out + 32, in);
  finish_kernels();
  const auto overlap = [&] {
    copy<<<1, 33, 0, left>>>(out, in);
    fill<int><<<1, 32, 0, right>>>(out + 32, 1);
  };
  expect_fault("race", overlap);
  expect_fault("conformance::copy(int*, int const*)", overlap);
  expect_fault("conformance::fill<int>(int*, int)", overlap);
  expect_fault("race", [&] {
    int* brief = nullptr;
    ok(cudaMallocAsync(&brief, sizeof(int), left));
    ok(cudaStreamSynchronize(left));
    fill<int><<<1, 1, 0, right>>>(brief, 1);
    ok(cudaFreeAsync(brief, left));
  });
}

TEST_CASE("a kernel that writes what a collective on another stream reads is a race") {
  const auto sum_after_kernel = [](bool waits) {
    ncclComm_t comm = nullptr;
    ok(ncclCommInitRank(&comm, 1, new_id(), 0));
    const buffer<> in{0};
    const buffer<> out{0};
    const stream compute;
    const stream communication;
    const event written;
    fill<int><<<1, 1, 0, compute>>>(in, 5);
    ok(cudaEventRecord(written, compute));
    if (waits) ok(cudaStreamWaitEvent(communication, written));
    ok(sum(in, out, comm, communication));
    const ints result = out.read(communication);
    if (waits) CHECK(result == ints{5});
    ok(ncclCommDestroy(comm));
  };
  sum_after_kernel(true);
  expect_fault("race", [&] { sum_after_kernel(false); });
  expect_fault("ncclAllReduce", [&] { sum_after_kernel(false); });
}

__global__ void spin_until(const volatile int* flag) {
  while (*flag == 0) continue;
}

TEST_CASE("an endless kernel holds up neither other streams nor a signal") {
  expect_fault("Alarm clock", [] {
    const stream stuck;
    const stream free;
    const buffer<> flag{0};
    const buffer<> out{0};
    spin_until<<<1, 1, 0, stuck>>>(flag);
    fill<int><<<1, 1, 0, free>>>(out, 1);
    REQUIRE(out.read(free) == ints{1});
    REQUIRE(hangs(stuck));
    ualarm(1000, 0);
  });
}

}  // namespace
}  // namespace conformance
