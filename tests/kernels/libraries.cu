// CUB and Thrust, against the standard library.
#include "launching.hpp"

#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_segmented_reduce.cuh>
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/transform.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace conformance {
namespace {

ints scrambled(int size) {
  std::mt19937 random(size);
  return table_of(size, [&](int) { return static_cast<int>(random() % 1000) - 500; });
}

ints on_host(const thrust::device_vector<int>& values) {
  ints copy(values.size());
  thrust::copy(values.begin(), values.end(), copy.begin());
  return copy;
}

struct is_odd {
  __host__ __device__ bool operator()(int value) const { return value % 2 != 0; }
};

struct nearer_zero {
  __host__ __device__ bool operator()(int a, int b) const { return a * a < b * b; }
};

struct product {
  __host__ __device__ int operator()(int a, int b) const { return a * b; }
};

TEST_CASE("Thrust reduces, scans, selects, transforms and sorts") {
  for (const int size : {1, 100, 30011}) {
    CAPTURE(size);
    const ints values = scrambled(size);
    const thrust::device_vector<int> in(values.begin(), values.end());
    thrust::device_vector<int> out(size);
    ints expected(size);

    CHECK(thrust::reduce(in.begin(), in.end()) == std::reduce(values.begin(), values.end()));

    thrust::inclusive_scan(in.begin(), in.end(), out.begin());
    std::inclusive_scan(values.begin(), values.end(), expected.begin());
    CHECK(on_host(out) == expected);

    thrust::copy_if(in.begin(), in.end(), out.begin(), is_odd());
    std::ranges::copy_if(values, expected.begin(), is_odd());
    CHECK(on_host(out) == expected);

    thrust::transform(in.begin(), in.end(), in.begin(), out.begin(), product());
    std::ranges::transform(values, values, expected.begin(), product());
    CHECK(on_host(out) == expected);

    out = in;
    expected = values;
    thrust::stable_sort(out.begin(), out.end(), nearer_zero());  // by merging
    std::ranges::stable_sort(expected, nearer_zero());
    CHECK(on_host(out) == expected);

    thrust::sort(out.begin(), out.end());  // by radix
    std::ranges::sort(expected);
    CHECK(on_host(out) == expected);
  }
}

template <class Algorithm>
void with_scratch(const Algorithm& algorithm) {
  std::size_t size = 0;
  ok(algorithm(nullptr, size));
  const buffer<char> scratch{std::vector<char>(size)};
  ok(algorithm(scratch, size));
}

TEST_CASE("CUB's device algorithms") {
  const ints values = scrambled(5000);
  const buffer<> input(values);
  const int* const in = input;

  const buffer<> bins(ints(10));
  with_scratch([&](void* scratch, std::size_t& size) {
    return cub::DeviceHistogram::HistogramEven(scratch, size, in, +bins, 11, -500, 500, 5000);
  });
  ints counts(10);
  for (const int value : values) ++counts[(value + 500) / 100];
  CHECK(bins.read(nullptr) == counts);

  const ints edges{0, 0, 7, 5000};
  const buffer<> offsets(edges);
  const buffer<> sums(ints(3));
  with_scratch([&](void* scratch, std::size_t& size) {
    return cub::DeviceSegmentedReduce::Sum(scratch, size, in, +sums, 3, +offsets, offsets + 1);
  });
  CHECK(sums.read(nullptr) == table_of(3, [&](int at) {
          return std::reduce(values.begin() + edges[at], values.begin() + edges[at + 1]);
        }));
}

constexpr int threads = 96;
constexpr int each = 3;

/// Sorts, then scans, and puts the total of the input last.
__global__ void sort_and_scan(int* out, const int* in) {
  int own[each];
  for (int at = 0; at < each; ++at) own[at] = in[(threadIdx.x * each) + at];
  __shared__ cub::BlockReduce<int, threads>::TempStorage for_sum;
  __shared__ cub::BlockRadixSort<int, threads, each>::TempStorage for_sort;
  __shared__ cub::BlockScan<int, threads>::TempStorage for_scan;
  const int total = cub::BlockReduce<int, threads>(for_sum).Sum(own);
  cub::BlockRadixSort<int, threads, each>(for_sort).Sort(own);
  cub::BlockScan<int, threads>(for_scan).ExclusiveSum(own, own);
  for (int at = 0; at < each; ++at) out[(threadIdx.x * each) + at] = own[at];
  if (threadIdx.x == 0) out[threads * each] = total;
}

TEST_CASE("CUB's block algorithms") {
  ints values = scrambled(threads * each);
  const ints got = output_of(sort_and_scan, 1, threads, values.size() + 1, buffer<>(values));
  std::ranges::sort(values);
  ints expected{0};
  std::partial_sum(values.begin(), values.end(), std::back_inserter(expected));
  CHECK(got == expected);
}

}  // namespace
}  // namespace conformance
