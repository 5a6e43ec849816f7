// Linked by nvcc with its defaults, and so with the static runtime.
#include <cuda_runtime_api.h>

int main() { return cudaSetDevice(0) == cudaSuccess ? 0 : 1; }
