// The CPU time of some common kernels on the simulator. run.py sets it against their instructions.

#include <cuda_bf16.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>

namespace {

constexpr unsigned size = 1U << 22U;
constexpr unsigned block = 256;
constexpr unsigned side = 256;
constexpr unsigned tile = 16;

__device__ unsigned position() { return (blockIdx.x * blockDim.x) + threadIdx.x; }

__global__ void fill(float* x) {
  x[position()] = static_cast<float>(position() * 2654435761U) * 0x1p-32F;
}

__global__ void saxpy(float a, const float* x, float* y) { y[position()] += a * x[position()]; }

__global__ void sum(const float* x, float* sums) {
  __shared__ float of_warps[block / 32];
  float value = x[position()];
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(~0U, value, step);
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (unsigned warp = 1; warp < block / 32; ++warp) value += of_warps[warp];
  sums[blockIdx.x] = value;
}

__global__ void histogram(const float* x, unsigned* bins) {
  atomicAdd(&bins[static_cast<int>(x[position()] * 1000)], 1);
}

__global__ void multiply(const float* a, const float* b, float* product) {
  __shared__ float left[tile][tile];
  __shared__ float right[tile][tile];
  const unsigned row = (blockIdx.y * tile) + threadIdx.y;
  const unsigned column = (blockIdx.x * tile) + threadIdx.x;
  float total = 0;
  for (unsigned start = 0; start < side; start += tile) {
    left[threadIdx.y][threadIdx.x] = a[(row * side) + start + threadIdx.x];
    right[threadIdx.y][threadIdx.x] = b[((start + threadIdx.y) * side) + column];
    __syncthreads();
    for (unsigned k = 0; k < tile; ++k) total += left[threadIdx.y][k] * right[k][threadIdx.x];
    __syncthreads();
  }
  product[(row * side) + column] = total;
}

__global__ void silu(const float* x, __nv_bfloat16* y) {
  const float value = x[position()];
  y[position()] = value / (1 + expf(-value));
}

// Neighbours loop for different times.
__global__ void collatz(unsigned* steps) {
  unsigned count = 0;
  for (unsigned long n = position() + 1; n != 1; ++count) n = n % 2 == 0 ? n / 2 : (3 * n) + 1;
  steps[position()] = count;
}

template <class... Parameters, class... Arguments>
void time_kernel(const char* title, void (*kernel)(Parameters...), dim3 grid, dim3 threads,
                 Arguments... arguments) {
  const std::clock_t start = std::clock();
  kernel<<<grid, threads>>>(arguments...);
  if (cudaGetLastError() != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess) std::exit(1);
  std::printf("%s\t%f\n", title, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
}

template <class T>
T* allocated() {
  T* values = nullptr;
  if (cudaMalloc(&values, size * sizeof(T)) != cudaSuccess) std::exit(1);
  return values;
}

}  // namespace

int main() {
  auto* const x = allocated<float>();
  auto* const y = allocated<float>();
  auto* const counts = allocated<unsigned>();
  constexpr unsigned blocks = size / block;
  time_kernel("fill", fill, blocks, block, x);
  time_kernel("saxpy", saxpy, blocks, block, 2.0F, x, y);
  time_kernel("sum by shuffles and shared memory", sum, blocks, block, x, y);
  time_kernel("histogram by atomics", histogram, blocks, block, x, counts);
  time_kernel("tiled matrix product", multiply, {side / tile, side / tile}, {tile, tile}, x, x, y);
  time_kernel("SiLU into bfloat16", silu, blocks, block, x, allocated<__nv_bfloat16>());
  time_kernel("loops that diverge", collatz, 256, block, counts);
}
