// RMM's real headers, and the newer CCCL that comes with them. Compiling this file is the test.

#include <spancl/collectives.hpp>

#include <cuda/mdspan>
#include <rmm/device_buffer.hpp>
#include <rmm/device_scalar.hpp>
#include <rmm/device_uvector.hpp>

using spancl::memory_space;
using spancl::detail::fault;
using extents = cuda::std::dextents<int, 2>;

template <class Argument>
constexpr bool judged(fault on_gpu, fault on_host) {
  using rules = spancl::detail::operand_rules<Argument>;
  return rules::check(memory_space::device, true) == on_gpu &&
         rules::check(memory_space::host, true) == on_host;
}

static_assert(judged<rmm::device_uvector<float>&>(fault::none, fault::device_memory));
static_assert(judged<rmm::device_uvector<float>>(fault::temporary_owner, fault::device_memory));
static_assert(judged<rmm::device_scalar<float>&>(fault::none, fault::device_memory));
static_assert(judged<rmm::device_buffer&>(fault::no_element_type, fault::no_element_type));

static_assert(judged<cuda::device_mdspan<float, extents>>(fault::none, fault::device_memory));
static_assert(judged<cuda::host_mdspan<float, extents>>(fault::host_memory, fault::none));
static_assert(judged<cuda::managed_mdspan<float, extents>>(fault::none, fault::none));
static_assert(judged<cuda::restrict_mdspan<float, extents>>(fault::none, fault::none));

void use(spancl::communicator_ref comm, rmm::device_uvector<float>& values, rmm::device_buffer& raw,
         cuda::device_mdspan<float, extents, cuda::std::layout_stride> view) {
  spancl::all_reduce(comm, values, view, spancl::sum);
  spancl::broadcast(comm, spancl::any_span(raw.data(), raw.size(), spancl::dtype::byte), 0);
}
