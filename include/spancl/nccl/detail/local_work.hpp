#pragma once

// The GPU's copies and folds. They are kernels, so only a CUDA compiler sees them.

#include <spancl/nccl/detail/backend.hpp>

#ifdef __CUDACC__

#include <spancl/detail/cuda/driver.hpp>
#include <spancl/nccl/detail/kernels/fold.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <memory>
#include <span>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

template <>
struct local_work<nccl_backend> {
  static std::shared_ptr<std::byte> scratch(const nccl_backend& b, const call& c,
                                            std::size_t bytes) {
    const int device = b.state().device;
    const device_guard guard(device);
    cudaStream_t stream = as_nccl_reads(b.stream());
    void* memory = nullptr;
    check(b, c, "allocating scratch",
          cudaMallocFromPoolAsync(&memory, bytes, pool_of(b, c), stream));
    return {static_cast<std::byte*>(memory), [device, stream](std::byte* unused) {
              try {
                const device_guard on_its_device(device);
                check_cuda("cudaFreeAsync", cudaFreeAsync(unused, stream));
              } catch (...) {  // it leaks, and the next call reports what CUDA has found
              }
            }};
  }

  template <class From, class To>
  static void copy(const nccl_backend& b, const call& c, std::span<const strided_copy> copies) {
    using from = kernels::number_t<static_cast<dtype>(scalar_of<From>())>;
    using to = kernels::number_t<static_cast<dtype>(scalar_of<To>())>;
    // The elements in a segment, for 32-bit indices.
    constexpr std::size_t most = std::size_t{1} << 28U;
    kernels::segment_table table{};
    unsigned blocks = 0;
    const auto flush = [&] {
      if (blocks != 0)
        launch(b, c, kernels::copy_segments<from, to>, std::exchange(blocks, 0), table);
      table.size = 0;
    };
    for (const strided_copy& one : copies) {
      const std::size_t count = one.bytes / sizeof(from);
      for (std::size_t first = 0; first < count; first += most) {
        const std::size_t width = std::min(most, count - first);
        for (std::size_t row = 0; row < one.rows; row += most / width) {
          const kernels::segment part{
              one.from + (row * one.from_pitch) + (first * sizeof(from)),
              one.to + (row * one.to_pitch) + (first * sizeof(to)),
              one.from_pitch,
              one.to_pitch,
              static_cast<unsigned>(width),
              static_cast<unsigned>(std::min(most / width, one.rows - row))};
          table.segments[table.size] = part;
          table.first_block[table.size] = blocks;
          blocks += blocks_for(std::size_t{kernels::slots_per_row<from, to>(part)} * part.rows,
                               kernels::slots_per_block);
          if (++table.size == kernels::segment_table::capacity) flush();
        }
      }
    }
    flush();
  }

  template <class Lane, class Wire>
  static void fold_numbers(const nccl_backend& b, const call& c, const fold_job& job) {
    if constexpr (!std::is_void_v<Wire>) {
      using wire = kernels::number_t<static_cast<dtype>(scalar_of<Wire>())>;
      job.keeps_float ? fold_floats<wire, float>(b, c, job) : fold_floats<wire, wire>(b, c, job);
    } else if constexpr (std::is_void_v<Lane>) {
      fold_any(b, c, job, std::make_index_sequence<static_cast<std::size_t>(dtype::uint16) + 1>());
    } else {
      fold_as<kernels::number_t<find_dtype<Lane>()>>(b, c, job);
    }
  }

  template <class Element, class Functor>
  static void fold_with(const nccl_backend& b, const call& c, const fold_job& job,
                        const Functor& functor) {
    fold(b, c, job, kernels::functor_fold<Element, Functor>{functor});
  }

 private:
  static void check(const nccl_backend& b, const call& c, const char* doing, cudaError_t result) {
    if (result != cudaSuccess) b.state().fail_with(c, describe_cuda_failure(doing, result), result);
  }

  /// The device's own pool gives its memory back at every wait, and would have to map it again.
  static cudaMemPool_t pool_of(const nccl_backend& b, const call& c) {
    auto& pool = b.state().scratch_pool;
    if (pool) return pool.get();
    const capture_exemption exemption;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, b.state().device};
    cudaMemPool_t made = nullptr;
    check(b, c, "cudaMemPoolCreate", cudaMemPoolCreate(&made, &properties));
    keep_this_code_loaded();
    pool.reset(made, [](cudaMemPool_t unused) {
      const capture_exemption in_another_capture;
      static_cast<void>(cudaMemPoolDestroy(unused));
    });
    std::uint64_t kept = std::numeric_limits<std::uint64_t>::max();
    check(b, c, "cudaMemPoolSetAttribute",
          cudaMemPoolSetAttribute(made, cudaMemPoolAttrReleaseThreshold, &kept));
    if (b.state().api().version < since::peers_need_registration) open_to_peers(b, c, made);
    return made;
  }

  /// NCCL then writes straight into the buffers of this process's other ranks, and the peer access
  /// that it enables does not cover a pool.
  static void open_to_peers(const nccl_backend& b, const call& c, cudaMemPool_t pool) {
    const int own = b.state().device;
    int devices = 0;
    check(b, c, "cudaGetDeviceCount", cudaGetDeviceCount(&devices));
    for (int peer = 0; peer < devices; ++peer) {
      int can_reach = 0;
      check(b, c, "cudaDeviceCanAccessPeer", cudaDeviceCanAccessPeer(&can_reach, peer, own));
      if (can_reach == 0 || !has_context(peer)) continue;
      const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, peer},
                                     cudaMemAccessFlagsProtReadWrite};
      check(b, c, "cudaMemPoolSetAccess", cudaMemPoolSetAccess(pool, &access, 1));
    }
  }

  static unsigned blocks_for(std::size_t work, std::size_t each) {
    return static_cast<unsigned>((work + each - 1) / each);
  }

  template <class... Parameters>
  static void launch(const nccl_backend& b, const call& c, void (*kernel)(Parameters...),
                     unsigned blocks, const std::type_identity_t<Parameters>&... arguments) {
    const device_guard guard(b.state().device);
    std::array addresses{const_cast<void*>(static_cast<const void*>(&arguments))...};
    check(b, c, "launching a kernel of spancl's",
          cudaLaunchKernel(reinterpret_cast<const void*>(kernel), blocks, kernels::block_threads,
                           addresses.data(), 0, as_nccl_reads(b.stream())));
  }

  template <class Fold>
  static void fold(const nccl_backend& b, const call& c, const fold_job& job, const Fold& how) {
    launch(b, c, kernels::fold_rows<Fold>,
           blocks_for(job.count, kernels::block_threads * kernels::packet_elements<Fold>), how,
           job);
  }

  template <class In, class Out>
  static void fold_floats(const nccl_backend& b, const call& c, const fold_job& job) {
    using how = kernels::float_fold<In, Out>;
    const mean_scale scale = job.op == op_code::avg
                                 ? mean_scale::of(element_for(job.lane).type, job.ranks)
                                 : mean_scale();
    const bool only_chooses =
        job.ranks == 1 || job.op == op_code::minimum || job.op == op_code::maximum;
    fold(b, c, job,
         how{job.op, static_cast<typename how::total>(scale.factor), scale.divisor, only_chooses});
  }

  template <class Number>
  static void fold_as(const nccl_backend& b, const call& c, const fold_job& job) {
    if constexpr (std::is_integral_v<Number>) {
      fold(b, c, job, integer_fold<Number>{job.op, job.ranks});
    } else if constexpr (!std::is_same_v<Number, std::byte>) {
      fold_floats<Number, Number>(b, c, job);
    }
  }

  template <std::size_t... Lanes>
  static void fold_any(const nccl_backend& b, const call& c, const fold_job& job,
                       std::index_sequence<Lanes...> /*lanes*/) {
    constexpr std::array folds{&fold_as<kernels::number_t<static_cast<dtype>(Lanes)>>...};
    folds[static_cast<std::size_t>(job.lane)](b, c, job);
  }
};

}  // namespace SPANCL_NAMESPACE::detail

#endif
