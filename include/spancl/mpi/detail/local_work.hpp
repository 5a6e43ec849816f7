#pragma once

// The host's copies and folds. The folds of numbers are those of its other reductions.

#include <spancl/collectives/detail/packed/local_work.hpp>
#include <spancl/core/detail/leak.hpp>
#include <spancl/mpi/detail/backend.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <exception>
#include <memory>
#include <new>
#include <span>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

template <>
struct local_work<host::mpi_backend> {
  using backend_type = host::mpi_backend;

  static std::shared_ptr<std::byte> scratch(const backend_type& b, const call& c,
                                            std::size_t bytes) {
    constexpr std::align_val_t alignment{256};
    auto* const memory = static_cast<std::byte*>(::operator new(bytes, alignment, std::nothrow));
    if (memory == nullptr)
      b.state().fail_with(c, concat("there is no memory for ", bytes, " bytes of scratch"), 0);
    return {memory, [exceptions = std::uncaught_exceptions()](std::byte* unused) {
              // After a failure MPI may still be sending from it.
              if (std::uncaught_exceptions() > exceptions) return static_cast<void>(leak(unused));
              ::operator delete(unused, alignment);
            }};
  }

  template <class From, class To>
  static void copy(const backend_type& b, const call& c, std::span<const strided_copy> copies) {
    for (const strided_copy& one : copies) {
      if constexpr (std::is_same_v<From, To>) {
        b.copy(c, one);
      } else {
        for (std::size_t row = 0; row < one.rows; ++row) {
          convert<From, To>(one.from + (row * one.from_pitch), one.to + (row * one.to_pitch),
                            one.bytes / size_in_memory<From>);
        }
      }
    }
  }

  template <class Lane, class Wire>
  static void fold_numbers(const backend_type& /*b*/, const call& /*c*/, const fold_job& job) {
    if constexpr (!std::is_void_v<Wire>) {
      fold_narrowed<Wire>(job);
    } else if (job.lane == dtype::int16) {
      fold_each<std::int16_t>(job, integer_fold<std::int16_t>{job.op, job.ranks});
    } else if (job.lane == dtype::uint16) {
      fold_each<std::uint16_t>(job, integer_fold<std::uint16_t>{job.op, job.ranks});
    } else {
      reduce(job);
    }
  }

  template <class Element, class Functor>
  static void fold_with(const backend_type& b, const call& c, const fold_job& job,
                        const Functor& functor) {
    struct with_functor {
      const Functor& apply;
      Element first(const Element& value) const { return value; }
      Element next(const Element& so_far, const Element& value) const {
        return static_cast<Element>(apply(so_far, value));
      }
      Element last(const Element& so_far) const { return so_far; }
    };
    try {
      fold_each<Element>(job, with_functor{functor});
    } catch (...) {
      // The other ranks wait for this one's share.
      b.state().stop();
      b.state().health.fail(b.state().message(c, "its functor threw an exception"));
      throw;
    }
  }

 private:
  static constexpr std::size_t tile = 1024;

  // CUDA's 16-bit types may be incomplete here.
  template <class Float>
  static constexpr std::size_t size_in_memory = bytes_in(scalar_of<Float>());

  template <class Wire>
  using encoding_of =
      std::conditional_t<scalar_of<Wire>() == scalar::float16, float16_encoding, bfloat16_encoding>;

  template <class From, class To>
  static void convert(const std::byte* from, std::byte* to, std::size_t count) {
    if constexpr (std::is_same_v<To, float>) {
      host::widen<encoding_of<From>>(from, 1, to, count);
    } else {
      host::narrow<encoding_of<To>>(from, 1, to, count);
    }
  }

  template <class Element, class Fold>
  static void fold_each(const fold_job& job, const Fold& fold) {
    const auto row = [&](int rank) {
      return reinterpret_cast<const Element*>(job.rows +
                                              (static_cast<std::size_t>(rank) * job.pitch));
    };
    for (std::size_t at = 0; at < job.count; ++at) {
      auto total = fold.first(row(0)[at]);
      for (int rank = 1; rank < job.ranks; ++rank) total = fold.next(total, row(rank)[at]);
      const Element result = fold.last(total);
      std::memcpy(job.out + (at * sizeof result), &result, sizeof result);
    }
  }

  static void reduce(const fold_job& job) {
    const std::size_t bytes = job.count * size_of(job.lane);
    if (job.ranks == 1) return host::copy_bytes(job.rows, job.out, bytes);
    const host::reducer how({.type = element_for(job.lane), .op = {job.op}}, job.ranks);
    std::vector<host::term> terms(static_cast<std::size_t>(job.ranks));
    for (std::size_t rank = 0; rank < terms.size(); ++rank) {
      terms[rank].data = job.rows + (rank * job.pitch);
      terms[rank].factor = how.factor();
    }
    how.reduce(terms, job.out, job.out, bytes);
  }

  template <class Wire>
  static void fold_narrowed(const fold_job& job) {
    const auto ranks = static_cast<std::size_t>(job.ranks);
    std::vector<float> floats((ranks + 1) * tile);
    auto* const wide = reinterpret_cast<std::byte*>(floats.data());
    constexpr std::size_t pitch = tile * sizeof(float);
    for (std::size_t at = 0; at < job.count; at += tile) {
      const std::size_t count = std::min(tile, job.count - at);
      for (std::size_t rank = 0; rank < ranks; ++rank) {
        convert<Wire, float>(job.rows + (rank * job.pitch) + (2 * at), wide + (rank * pitch),
                             count);
      }
      std::byte* const total =
          job.keeps_float ? job.out + (at * sizeof(float)) : wide + (ranks * pitch);
      reduce({wide, pitch, job.ranks, total, count, dtype::float32, job.op, true});
      if (!job.keeps_float) convert<float, Wire>(total, job.out + (2 * at), count);
    }
  }
};

}  // namespace SPANCL_NAMESPACE::detail
