// `./dev check compatibility` builds this with nvcc 12, and runs it on the simulator.

namespace {

__constant__ int offset = 1;

__global__ void add_up(int* total) {
  int value = static_cast<int>(threadIdx.x) + offset;
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(~0U, value, step);
  if (threadIdx.x % 32 == 0) atomicAdd(total, value);
}

}  // namespace

int main() {
  int* total = nullptr;
  if (cudaMallocManaged(&total, sizeof(int)) != cudaSuccess) return 1;
  *total = 0;
  add_up<<<2, 64>>>(total);
  return cudaDeviceSynchronize() == cudaSuccess && *total == 64 * 65 ? 0 : 1;
}
