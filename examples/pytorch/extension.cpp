// A PyTorch extension with a communicator of its own: an uneven all-gather of rows, and the
// reduce-scatter that is its backward pass. gather_rows.py makes an autograd function of the two.

#include <spancl/adapters/torch.hpp>
#include <spancl/spancl.hpp>

#include <ATen/DeviceAccelerator.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace {

/// Asked at every call, so the collectives follow `torch.cuda.stream` and `torch.cuda.graph`.
struct current_stream {
  cudaStream_t operator()(int device) const {
    if (at::getAccelerator() != at::kCUDA) return nullptr;  // a PyTorch without CUDA
    const auto index = static_cast<c10::DeviceIndex>(device);
    return static_cast<cudaStream_t>(at::accelerator::getCurrentStream(index).native_handle());
  }
};

std::span<std::byte> bytes_of(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

class group {
 public:
  group(c10::intrusive_ptr<c10d::Store> store, int rank, int size, int device)
      : comm_(spancl::connect({rank, size, device},
                              std::make_shared<spancl::torch_store>(std::move(store)), {},
                              current_stream{})) {}

  /// All ranks' rows, in rank order. Rank r has `counts[r]` of them.
  at::Tensor all_gather(const at::Tensor& rows, const std::vector<std::int64_t>& counts) const {
    return run(rows, spancl::layout(counts).total(), counts,
               [&](const auto& in, const auto& out, const spancl::layout& blocks) {
                 spancl::all_gather_v(comm_, in, out, blocks);
               });
  }

  /// This rank's rows of the sum.
  at::Tensor reduce_scatter(const at::Tensor& rows, const std::vector<std::int64_t>& counts) const {
    return run(rows, spancl::layout(counts).count(comm_.rank()), counts,
               [&](const auto& in, const auto& out, const spancl::layout& blocks) {
                 spancl::reduce_scatter_v(comm_, in, out, blocks, spancl::sum);
               });
  }

  void close() { comm_.close(); }

 private:
  template <class Collective>
  at::Tensor run(const at::Tensor& rows, std::size_t rows_out,
                 const std::vector<std::int64_t>& counts, Collective collective) const {
    TORCH_CHECK(rows.dim() > 0, "a scalar has no rows");
    std::vector<std::int64_t> shape = rows.sizes().vec();
    shape[0] = static_cast<std::int64_t>(rows_out);
    const at::Tensor in = rows.resolve_conj().resolve_neg().contiguous();
    const at::Tensor out = in.new_empty(shape);
    const auto blocks = spancl::layout(counts).scaled(c10::multiply_integers(in.sizes().slice(1)));
    if (!in.is_cpu()) {
      collective(in, out, blocks);
      return out;
    }

    // NCCL cannot read the CPU's memory, so these tensors go through the device's.
    const spancl::dtype type = spancl::dtype_of(in.scalar_type());
    spancl::device_buffer<std::byte> from(in.nbytes(), comm_);
    spancl::device_buffer<std::byte> to(out.nbytes(), comm_);
    from.copy_from(comm_, bytes_of(in));
    collective(spancl::any_span(from.data(), in.numel(), type),
               spancl::any_span(to.data(), out.numel(), type), blocks);
    to.copy_to(comm_, bytes_of(out));
    return out;
  }

  spancl::communicator<current_stream> comm_;
};

}  // namespace

PYBIND11_MODULE(spancl_example, module) {
  using without_gil = py::call_guard<py::gil_scoped_release>;
  py::register_exception<spancl::argument_error>(module, "ArgumentError", PyExc_ValueError);
  py::class_<group>(module, "Group")
      .def(py::init([](c10::intrusive_ptr<c10d::Store> store, int rank, int size, int device) {
        const py::gil_scoped_release released;
        return std::make_unique<group>(std::move(store), rank, size, device);
      }))
      .def("all_gather", &group::all_gather, without_gil())
      .def("reduce_scatter", &group::reduce_scatter, without_gil())
      .def("close", &group::close, without_gil());
}
