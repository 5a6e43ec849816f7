// Launches, variables, functions and printf.
#include "launching.hpp"
#include "simulator/new_process.hpp"

#include <cmath>
#include <cstdio>

namespace conformance {
namespace {

struct mixed {
  char letter;
  double number;
  short few[3];
};

__global__ void add_up(double* out, char first, const __grid_constant__ mixed second, float third,
                       int index) {
  *out = first + second.letter + second.number + second.few[index] + third;
}

__global__ void add_to(int* value, int added) { *value += added; }

__global__ void __launch_bounds__(64) use_shared(int* out, int count) {
  extern __shared__ int dynamic[];
  __shared__ volatile int fixed[4];
  fixed[count % 4] = 1;
  dynamic[count - 1] = count;
  __syncthreads();
  *out = dynamic[count - 1] + fixed[count % 4];
}

TEST_CASE("arguments keep their alignment") {
  CHECK(output_of(add_up, 1, 1, 1, char{1}, mixed{2, 0.5, {10, 20, 30}}, 0.25F, 2)[0] == 33.75);
}

TEST_CASE("arguments are copied at the launch, also into a graph") {
  const stream on;
  const buffer<> value{0};
  int* address = value;
  int added = 5;
  void* arguments[] = {&address, &added};
  const cudaGraphExec_t twice = captured(on, [&] {
    ok(cudaLaunchKernel(add_to, 1, 1, arguments, 0, on));
    added = 100;
    const cudaLaunchConfig_t config{1, 1, 0, on, nullptr, 0};
    ok(cudaLaunchKernelEx(&config, add_to, address, added));
  });
  CHECK(value.read(on) == ints{0});
  added = -1;
  for (int replay = 0; replay < 3; ++replay) ok(cudaGraphLaunch(twice, on));
  CHECK(value.read(on) == ints{315});
  ok(cudaGraphExecDestroy(twice));
}

TEST_CASE("a launch of the wrong shape is refused, and runs nothing") {
  const buffer<> out{0};
  const auto is_refused = [&](dim3 grid, dim3 block, std::size_t shared) {
    use_shared<<<grid, block, shared>>>(out, 1);
    return cudaGetLastError() != cudaSuccess;
  };
  CHECK(is_refused(0, 1, 4));
  CHECK(is_refused({1, 65536}, 1, 4));
  CHECK(is_refused(1, {32, 33}, 4));
  CHECK(is_refused(1, 65, 4));
  CHECK(is_refused(1, 1, 49152));
  CHECK(out.read(nullptr) == ints{0});

  ok(cudaFuncSetAttribute(use_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000));
  use_shared<<<1, 1, 100000>>>(out, 25000);
  CHECK(out.read(nullptr) == ints{25001});
  cudaFuncAttributes attributes{};
  ok(cudaFuncGetAttributes(&attributes, use_shared));
  CHECK(attributes.sharedSizeBytes == 16);
  CHECK(attributes.maxThreadsPerBlock == 64);
  CHECK(attributes.ptxVersion == 90);
}

__constant__ float weights[4] = {1.5F, -2, 3};
__device__ int counter = 7;
__device__ int table[2][2] = {{1, 2}, {3, 4}};
__device__ int* last_of_table = &table[1][1];
__managed__ int shared_with_host = 11;

__global__ void read_variables(float* out) {
  out[threadIdx.x] = weights[threadIdx.x];
  if (threadIdx.x == 0) counter += *last_of_table + shared_with_host++;
}

TEST_CASE("variables start with their values, and the host can copy them") {
  CHECK(output_of(read_variables, 1, 4, 4) == std::vector<float>{1.5F, -2, 3, 0});
  int count = 0;
  ok(cudaMemcpyFromSymbol(&count, counter, sizeof count));
  CHECK(count == 22);
  CHECK(shared_with_host == 12);

  const float changed = 9;
  ok(cudaMemcpyToSymbolAsync(weights, &changed, sizeof changed, 3 * sizeof changed));
  CHECK(output_of(read_variables, 1, 4, 4)[3] == 9);
  std::size_t size = 0;
  ok(cudaGetSymbolSize(&size, weights));
  CHECK(size == 16);
  CHECK(cudaMemcpyToSymbol(weights, &changed, sizeof changed, 16) == cudaErrorInvalidValue);
  CHECK(cudaMemcpyFromSymbol(&count, changed, sizeof count) == cudaErrorInvalidSymbol);
  cudaGetLastError();
}

__device__ int untouched = 3;

TEST_CASE("each device has its own variables, and a reset renews them") {
  if (!on_simulator()) SKIP("needs two GPUs");
  in_new_process({}, [] {
    const auto value_on = [](int device) {
      int value = 0;
      ok(cudaSetDevice(device));
      ok(cudaMemcpyFromSymbol(&value, untouched, sizeof value));
      return value;
    };
    const int changed = 4;
    ok(cudaMemcpyToSymbol(untouched, &changed, sizeof changed));
    CHECK(value_on(1) == 3);
    CHECK(value_on(0) == 4);
    ok(cudaDeviceReset());
    CHECK(value_on(0) == 3);
  });
}

__host__ __device__ __noinline__ int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

__host__ __device__ __noinline__ int from_local_array(int n) {
  int squares[16];
  for (int at = 0; at < 16; ++at) squares[(at + n) % 16] = at * at;
  return squares[n * n % 16];
}

__host__ __device__ __noinline__ mixed doubled(mixed value, int* calls) {
  ++*calls;
  return {value.letter, 2 * value.number, {value.few[2], value.few[1], value.few[0]}};
}

struct shape {
  __host__ __device__ virtual int corners() const { return 0; }
};

struct square : shape {
  __host__ __device__ int corners() const override { return 4; }
};

__host__ __device__ int call_everything(int n) {
  int (*const volatile chosen)(int) = n % 2 == 0 ? fibonacci : from_local_array;
  const shape round;
  const square angular;
  const shape* const volatile either = n % 3 == 0 ? &round : &angular;
  int calls = 0;
  const mixed twice = doubled({1, 1.0 * n, {1, 2, 3}}, &calls);
  return chosen(n % 10) + either->corners() + static_cast<int>(twice.number) + twice.few[0] + calls;
}

__global__ void call_functions(int* out) { out[threadIdx.x] = call_everything(threadIdx.x); }

TEST_CASE("functions recurse, take and give structs, and are called through pointers") {
  CHECK(output_of(call_functions, 1, 40, 40) == table_of(40, call_everything));
}

__global__ void use_mathematics(double* out) {
  const double x = 0.37 * (threadIdx.x + 1);
  const auto y = static_cast<float>(x);
  double* const own = out + (6 * threadIdx.x);
  own[0] = sin(1e6 * x);
  own[1] = pow(x, 2.5) + log(x) + erf(x);
  own[2] = atan2(x, 2.0) + cbrt(x) + fmod(x, 0.3);
  own[3] = expf(y);
  own[4] = tanhf(y) + logf(y) + cosf(y);
  own[5] = powf(y, 1.5F) * rsqrtf(y);
}

TEST_CASE("CUDA's mathematical functions agree with the host's") {
  const auto got = output_of(use_mathematics, 1, 32, 6 * 32);
  for (std::size_t thread = 0; thread < 32; ++thread) {
    const double x = 0.37 * static_cast<double>(thread + 1);
    const double y = static_cast<float>(x);
    const std::array expected{std::sin(1e6 * x),
                              std::pow(x, 2.5) + std::log(x) + std::erf(x),
                              std::atan2(x, 2.0) + std::cbrt(x) + std::fmod(x, 0.3),
                              std::exp(y),
                              std::tanh(y) + std::log(y) + std::cos(y),
                              y};
    for (std::size_t at = 0; at < 6; ++at) {
      CAPTURE(thread, at);
      CHECK(std::abs(got[(6 * thread) + at] - expected[at]) <
            (at < 3 ? 1e-13 : 1e-6) * (1 + std::abs(expected[at])));
    }
  }
}

__global__ void add_atomically(float* totals) {
  atomicAdd(&totals[threadIdx.x % 2], 1.0F);
  atomicAdd(reinterpret_cast<float2*>(totals + 2), float2{1, 2});
}

TEST_CASE("atomics of kernels on two streams lose nothing, and are no race") {
  const buffer<float> totals{0, 0, 0, 0};
  const std::array<stream, 2> streams;
  for (const stream& on : streams) add_atomically<<<200, 64, 0, on>>>(totals);
  finish_kernels();
  CHECK(totals.read(nullptr) == std::vector<float>{12800, 12800, 25600, 51200});
}

__global__ void print(const char* text) {
  printf("[%d|%5.2f|%lld|%#x|%c|%-4s|%.2s|%%|%s]\n", -3, 1.5F, 1LL << 40, 255, 'z', "ab", "xyz",
         text);
}

TEST_CASE("printf formats its arguments, and leaves a % in one alone") {
  in_new_process(
      {},
      [] {
        print<<<1, 1>>>(buffer<char>{'%', 'n', '\0'});
        finish_kernels();
        std::fflush(stdout);
        std::_Exit(1);
      },
      "[-3| 1.50|1099511627776|0xff|z|ab  |xy|%|%n]\n");
}

}  // namespace
}  // namespace conformance
