#pragma once

// From a trial that is described at run time to the typed call.

#include "fixture.hpp"
#include "reference.hpp"

#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace trials {

/// A user's type that can be reduced.
struct vec3 {
  float x, y, z;
};

/// A user's type that can only be moved.
struct token_id {
  std::uint16_t sequence;
  std::uint8_t flags;
  std::uint8_t expert;
  std::uint16_t position;
};

}  // namespace trials

template <>
struct spancl::element_traits<trials::vec3> : spancl::lanes_of<float, 3> {};

namespace trials {

using fixture::communicator;
using reference::op;
using spancl::collective;

struct element_type;

/// A problem, and the way in which the call is written.
struct trial : reference::problem {
  const element_type* type = nullptr;
  bool is_in_place = false;
  bool uses_ranges = false;
  bool omits_unused = false;  // passes an empty buffer for what only the root uses
  spancl::strategy route = spancl::strategy::automatic;
};

/// A user's own span.
template <class T>
struct view {
  T* first;
  std::size_t count;

  [[nodiscard]] T* data() const { return first; }
  [[nodiscard]] std::size_t size() const { return count; }
};

using region = view<std::byte>;

struct arguments {
  region in, out, scratch;
  std::vector<region> ins, outs;
  spancl::layout in_blocks, out_blocks;
  spancl::dimension along;
  int root;
  std::array<std::byte, 8> factor;
};

template <class T>
view<T> as(const region& bytes) {
  return {reinterpret_cast<T*>(bytes.first), bytes.count};
}

template <class T>
std::vector<view<T>> as(const std::vector<region>& regions) {
  std::vector<view<T>> views;
  views.reserve(regions.size());
  for (const region& bytes : regions) views.push_back(as<T>(bytes));
  return views;
}

/// The range forms compile slowly, so they are tried on one type of one lane and one of several.
template <class T>
constexpr bool has_ranges = std::is_same_v<T, std::int32_t> || std::is_same_v<T, vec3>;

template <class T>
void move_ranges(const communicator& comm, const trial& t, const arguments& a) {
  const auto in = as<const T>(a.in);
  const auto out = as<T>(a.out);
  const auto ins = as<const T>(a.ins);
  const auto outs = as<T>(a.outs);
  switch (t.kind) {
    case collective::all_gather_v: spancl::all_gather_v(comm, in, outs, t.route); break;
    case collective::gather_v: spancl::gather_v(comm, in, outs, a.root); break;
    case collective::scatter_v: spancl::scatter_v(comm, ins, out, a.root); break;
    case collective::all_to_all_v: spancl::all_to_all_v(comm, ins, outs); break;
    default: throw std::logic_error("no such call");
  }
}

template <class T>
void move_elements(const communicator& comm, const trial& t, const arguments& a) {
  if constexpr (has_ranges<T>) {
    if (t.uses_ranges) {
      move_ranges<T>(comm, t, a);
      return;
    }
  }
  const auto in = as<const T>(a.in);
  const auto out = as<T>(a.out);
  switch (t.kind) {
    case collective::broadcast: spancl::broadcast(comm, in, out, a.root); break;
    case collective::all_gather: spancl::all_gather(comm, in, out); break;
    case collective::gather: spancl::gather(comm, in, out, a.root); break;
    case collective::scatter: spancl::scatter(comm, in, out, a.root); break;
    case collective::all_to_all: spancl::all_to_all(comm, in, out); break;
    case collective::all_gather_v:
      spancl::all_gather_v(comm, in, out, a.out_blocks, t.route);
      break;
    case collective::gather_v: spancl::gather_v(comm, in, out, a.out_blocks, a.root); break;
    case collective::scatter_v: spancl::scatter_v(comm, in, out, a.in_blocks, a.root); break;
    case collective::all_to_all_v:
      spancl::all_to_all_v(comm, in, out, a.in_blocks, a.out_blocks);
      break;
    case collective::all_gather_along:
      spancl::all_gather_along(comm, in, out, as<T>(a.scratch), a.along);
      break;
    // The caller groups these two.
    case collective::send: spancl::send(comm, in, (comm.rank() + a.root) % comm.size()); break;
    case collective::recv:
      spancl::recv(comm, out, (comm.rank() + comm.size() - a.root) % comm.size());
      break;
    default: throw std::logic_error("no such call");
  }
}

template <class T, class Op>
void reduce_elements(const communicator& comm, const trial& t, const arguments& a, const Op& how) {
  const auto in = as<const T>(a.in);
  const auto out = as<T>(a.out);
  if constexpr (has_ranges<T>) {
    if (t.uses_ranges) {
      spancl::reduce_scatter_v(comm, as<const T>(a.ins), out, how);
      return;
    }
  }
  switch (t.kind) {
    case collective::all_reduce: spancl::all_reduce(comm, in, out, how); break;
    case collective::reduce: spancl::reduce(comm, in, out, how, a.root); break;
    case collective::reduce_scatter: spancl::reduce_scatter(comm, in, out, how); break;
    case collective::reduce_scatter_v:
      spancl::reduce_scatter_v(comm, in, out, a.in_blocks, how);
      break;
    case collective::reduce_scatter_along:
      spancl::reduce_scatter_along(comm, in, out, as<T>(a.scratch), a.along, how);
      break;
    default: throw std::logic_error("no such call");
  }
}

template <class T>
void call_with_sums(const communicator& comm, const trial& t, const arguments& a) {
  switch (t.operation) {
    case op::sum: reduce_elements<T>(comm, t, a, spancl::sum); break;
    case op::avg: reduce_elements<T>(comm, t, a, spancl::avg); break;
    default: move_elements<T>(comm, t, a);
  }
}

template <class T, class Lane>
void call_with_arithmetic(const communicator& comm, const trial& t, const arguments& a) {
  Lane factor{};
  std::memcpy(static_cast<void*>(&factor), a.factor.data(), sizeof factor);
  switch (t.operation) {
    case op::prod: reduce_elements<T>(comm, t, a, spancl::prod); break;
    case op::minimum: reduce_elements<T>(comm, t, a, spancl::minimum); break;
    case op::maximum: reduce_elements<T>(comm, t, a, spancl::maximum); break;
    case op::premul_sum: reduce_elements<T>(comm, t, a, spancl::premul_sum(factor)); break;
    default: call_with_sums<T>(comm, t, a);
  }
}

inline void call_with_logic(const communicator& comm, const trial& t, const arguments& a) {
  switch (t.operation) {
    case op::logical_and: reduce_elements<bool>(comm, t, a, spancl::logical_and); break;
    case op::logical_or: reduce_elements<bool>(comm, t, a, spancl::logical_or); break;
    default: move_elements<bool>(comm, t, a);
  }
}

struct element_type {
  std::string name;
  reference::number_format format;
  std::size_t size;
  void (*call)(const communicator&, const trial&, const arguments&);
  std::vector<op> ops;
  bool has_ranges = false;
};

template <class T, class Lane = T>
element_type number(const char* name, const reference::number_format& format) {
  return {name,
          format,
          sizeof(T),
          call_with_arithmetic<T, Lane>,
          {op::sum, op::prod, op::minimum, op::maximum, op::avg, op::premul_sum},
          has_ranges<T>};
}

inline std::vector<element_type> element_types([[maybe_unused]] const communicator& comm) {
  using namespace reference;
  using complex = std::complex<float>;
  std::vector<element_type> types{
      number<std::int8_t>("int8", int8),
      number<std::uint8_t>("uint8", uint8),
      number<std::int32_t>("int32", int32),
      number<std::uint32_t>("uint32", uint32),
      number<std::int64_t>("int64", int64),
      number<std::uint64_t>("uint64", uint64),
      number<fixture::half>("half", float16),
      number<fixture::bfloat16>("bfloat16", bfloat16),
      number<float>("float", float32),
      number<double>("double", float64),
      number<vec3, float>("vec3", float32),
      {"complex", float32, sizeof(complex), call_with_sums<complex>, {op::sum, op::avg}},
      {"bool", boolean, sizeof(bool), call_with_logic, {op::logical_and, op::logical_or}},
      {"token_id", int16, sizeof(token_id), move_elements<token_id>, {}},
  };
#ifndef TEST_HOST_BACKEND
  for (element_type& type : types) {
    if (type.size == 1) std::erase(type.ops, op::avg);  // of 8-bit integers, which is refused
  }
  for (element_type type :
       {number<__nv_fp8_e4m3>("e4m3", float8_e4m3), number<__nv_fp8_e5m2>("e5m2", float8_e5m2)}) {
    if (!fixture::reduces_float8(comm)) type.ops.clear();
    if (comm.size() == 1) std::erase(type.ops, op::premul_sum);  // which is refused
    types.push_back(type);
  }
#endif
  return types;
}

}  // namespace trials
