// Real libtorch on both backends. It runs under mpirun, on the simulator.

#include "support/scratch_directory.hpp"

#include <spancl/adapters/torch.hpp>
#include <spancl/mpi.hpp>
#include <spancl/spancl.hpp>

#include <ATen/ATen.h>
#include <ATen/FunctionalTensorWrapper.h>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#define CHECK_REFUSED(call, part)                    \
  CHECK_THROWS_MATCHES(call, spancl::argument_error, \
                       Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring(part)))

namespace {

using namespace std::chrono_literals;
using spancl::sum;

struct on_host {
  static MPI_Comm started() {
    static const bool is_started =
        MPI_Init(nullptr, nullptr) == MPI_SUCCESS && std::atexit([] { MPI_Finalize(); }) == 0;
    REQUIRE(is_started);
    return MPI_COMM_WORLD;
  }

  spancl::mpi::communicator comm = spancl::mpi::borrow(started());
  int rank = comm.rank();
  int n = comm.size();
};

/// A libtorch without CUDA cannot allocate such a tensor, but it can describe one.
at::Tensor cuda_tensor(spancl::device_buffer<float>& memory, int device) {
  c10::DataPtr data(memory.data(), c10::Device(at::kCUDA, static_cast<c10::DeviceIndex>(device)));
  c10::Storage storage({}, memory.size() * sizeof(float), std::move(data));
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CUDA),
      caffe2::TypeMeta::Make<float>());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({static_cast<std::int64_t>(memory.size())});
  return tensor;
}

}  // namespace

TEST_CASE_METHOD(on_host, "a tensor reduces by its own type") {
  const at::ScalarType type = GENERATE(at::kChar, at::kByte, at::kInt, at::kLong, at::kHalf,
                                       at::kBFloat16, at::kFloat, at::kDouble, at::kComplexFloat,
                                       at::kComplexDouble, at::kFloat8_e4m3fn, at::kFloat8_e5m2);
  const at::Tensor base = at::arange(4).view({2, 2});
  const at::Tensor values = base.to(type, false, true);
  spancl::all_reduce(comm, values, sum);
  CHECK(values.to(at::kComplexDouble).equal((base * n).to(at::kComplexDouble)));
  CHECK(size_of(spancl::dtype_of(type)) == c10::elementSize(type));
}

TEST_CASE_METHOD(on_host, "views of a tensor are buffers, also as temporaries and in a range") {
  const at::Tensor all = at::zeros({n, 2}, at::kShort);
  const at::Tensor mine = at::full({2}, rank + 1, at::kShort);
  const at::Tensor expected = at::arange(1, n + 1, at::kShort).view({n, 1}).expand({n, 2});
  spancl::all_gather_v(comm, mine, all.unbind());
  CHECK(all.equal(expected));
  all.zero_()[rank].copy_(mine);
  spancl::all_gather(comm, all[rank], all.view(-1));
  CHECK(all.equal(expected));

  bool flag = rank == 0;
  spancl::all_reduce(comm, at::from_blob(&flag, {}, at::kBool), spancl::logical_or);
  CHECK(flag);
}

TEST_CASE_METHOD(on_host, "a tensor whose memory is not its values is refused by name") {
  const at::Tensor square = at::arange(16.0).view({4, 4});
  const auto reduce = [&](const at::Tensor& tensor) { spancl::all_reduce(comm, tensor, sum); };
  CHECK_REFUSED(reduce(square.t()), "input: a strided view is not contiguous");
  CHECK_REFUSED(reduce(square.select(1, 0)), "not contiguous");
  CHECK_REFUSED(reduce(at::ones({1}).expand({4})), "not contiguous");
  CHECK_REFUSED(reduce(at::ones({2, 2, 2, 2}).contiguous(at::MemoryFormat::ChannelsLast)),
                "not contiguous");
  CHECK_REFUSED(reduce(at::Tensor()), "undefined");
  CHECK_REFUSED(reduce(square.to_sparse()), "sparse");
  CHECK_REFUSED(reduce(square.to_sparse_csr()), "sparse");
  CHECK_REFUSED(reduce(square.to(at::kComplexFloat).conj()), "conjugate");
  CHECK_REFUSED(reduce(at::_neg_view(square)), "negated");
  CHECK_REFUSED(reduce(at::_efficientzerotensor({4})), "zero tensor");
  CHECK_REFUSED(reduce(at::empty({4}, at::kMeta)), "meta tensor");
  CHECK_REFUSED(reduce(at::_nested_tensor_from_tensor_list({square, square})), "nested");
  CHECK_REFUSED(reduce(at::quantize_per_tensor(square, 1.0, 0, at::kQInt8)), "quantized");
  CHECK_REFUSED(reduce(at::functionalization::impl::to_functional_tensor(square)), "functional");
  CHECK_REFUSED(reduce(at::empty({4}, at::kBits16)), "element type is not supported");
  CHECK_REFUSED(reduce(at::empty({4}, at::kFloat8_e4m3fnuz)), "can be moved but not reduced");
  const at::Tensor freed = at::ones({4});
  freed.storage().set_nbytes(0);
  CHECK_REFUSED(reduce(freed), "storage has been freed");

  CHECK_REFUSED(spancl::all_reduce(comm, square.t().contiguous(), sum),
                "this temporary owns its memory");
  const at::Tensor doubles = square.to(at::kDouble);
  CHECK_REFUSED(spancl::all_reduce(comm, square, doubles, sum),
                "it has float64, but the call has float32");
  CHECK(square.equal(at::arange(16.0).view({4, 4})));
  CHECK_FALSE(comm.failed());
}

TEST_CASE_METHOD(on_host,
                 "a job starts from PyTorch's store, and takes tensors on its own device") {
  const scratch_directory folder;
  std::string path = folder.path() + "/store";
  path.resize(4096);
  spancl::broadcast(comm, path, 0);
  const auto shared = c10::make_intrusive<c10d::FileStore>(path.c_str(), n + 1);
  auto gpu = spancl::connect({rank, n, rank}, std::make_shared<spancl::torch_store>(shared),
                             {.checked = true});

  spancl::device_buffer<float> memory(std::vector<float>{1, 2});
  spancl::all_reduce(gpu, cuda_tensor(memory, rank), sum);
  CHECK(memory.to_host(gpu) ==
        std::vector{1.0F * static_cast<float>(n), 2.0F * static_cast<float>(n)});
  CHECK_REFUSED(spancl::all_reduce(gpu, cuda_tensor(memory, rank + 1), sum),
                "it is on device " + std::to_string(rank + 1) + ", but the communicator is on");
  const at::Tensor on_cpu = at::ones({2});
  CHECK_REFUSED(spancl::all_reduce(gpu, on_cpu, sum), "in host memory");
  CHECK_REFUSED(spancl::all_reduce(comm, cuda_tensor(memory, rank), sum), "in device memory");
  gpu.close();
  spancl::barrier(comm);
}

TEST_CASE("torch_store keeps the contract of a store") {
  const auto inner = c10::make_intrusive<c10d::HashStore>();
  spancl::torch_store shared(c10::make_intrusive<c10d::PrefixStore>("job", inner));
  CHECK(shared.get("key", 0ms) == std::nullopt);
  CHECK(inner->getNumKeys() == 0);
  for (const std::string& value : {std::string(), std::string("?"), std::string("=\0\xff", 3)}) {
    shared.set("key", value);
    CHECK(shared.get("key", 0ms) == value);
  }
  shared.erase("key");
  shared.erase("key");
  CHECK(shared.get("key", 5ms) == std::nullopt);

  auto waiting = std::async(std::launch::async, [&] { return shared.get("late", 60s); });
  CHECK(shared.add("count", 2) == 2);
  CHECK(shared.add("count", -5) == -3);
  shared.set("late", "here");
  CHECK(waiting.get() == "here");
  CHECK_REFUSED(spancl::torch_store(nullptr), "the store is null");
}

TEST_CASE("a failure of PyTorch's store is a backend_error") {
  struct broken : c10d::HashStore {
    c10::intrusive_ptr<Store> clone() override { TORCH_CHECK(false, "it cannot be cloned"); }
    std::int64_t add(const std::string&, std::int64_t) override {
      TORCH_CHECK(false, "it is gone");
    }
  };
  spancl::torch_store shared(c10::make_intrusive<broken>());
  CHECK_THROWS_MATCHES(shared.add("count", 1), spancl::backend_error,
                       Catch::Matchers::Message("PyTorch's store failed: it is gone"));
}

TEST_CASE("torch_store uses a clone, and gives up on a frozen one until it answers") {
  static std::atomic<bool> is_frozen = true;
  struct client : c10d::HashStore {
    c10::intrusive_ptr<Store> clone() override { return c10::make_intrusive<client>(); }
    std::int64_t add(const std::string& key, std::int64_t amount) override {
      is_frozen.wait(true);
      return HashStore::add(key, amount);
    }
  };
  const auto given = c10::make_intrusive<client>();
  spancl::torch_store shared(given);
  const auto silence = Catch::Matchers::Message("PyTorch's store has not answered for 4 s");
  CHECK_THROWS_MATCHES(shared.add("count", 1), spancl::backend_error, silence);
  CHECK_THROWS_MATCHES(shared.set("key", ""), spancl::backend_error, silence);
  is_frozen = false;
  is_frozen.notify_all();
  CHECK(spancl::detail::poll_until(60s, [&] {
    try {
      return shared.add("count", 0) == 1;
    } catch (const spancl::backend_error&) {
      return false;
    }
  }));
  CHECK(given->getNumKeys() == 0);
}
