// A program that is built both to load NCCL and against an old one, for loading.py. Where it loads
// NCCL, its arguments are files to try. It then uses whatever `supports` promises.

#include <spancl/spancl.hpp>

#include <iostream>
#include <string>
#include <vector>

namespace {

template <class Body>
void attempt(const Body& body) {
  try {
    body();
  } catch (const spancl::backend_error& failure) {
    std::cout << "backend_error: " << failure.what() << '\n';
  } catch (const spancl::argument_error& failure) {
    std::cout << "argument_error: " << failure.what() << '\n';
  }
}

void communicate() {
  const auto comm = spancl::connect();
  spancl::device_buffer<int> in(std::vector(2, comm.rank() + 1));
  spancl::device_buffer<int> out(2);
  spancl::all_to_all(comm, in, out);
  spancl::all_reduce(comm, out, spancl::sum);
  comm.synchronize();
  std::cout << "sums " << out.to_host()[0] << ' ' << out.to_host()[1] << '\n';

  std::string features = "features:";
  for (const char* name : {"all_to_all", "register_buffer", "register_window", "suspend", "shrink",
                           "float8", "max_ctas", "nvls_ctas"}) {
    if (spancl::supports(comm, name) == spancl::support::native) features.append(" ").append(name);
  }
  std::cout << features << ".\n";
  spancl::device_buffer<int> memory(1024, spancl::allocator::nccl);
  attempt([&] { static_cast<void>(spancl::register_window(comm, memory)); });
  attempt([&] { spancl::suspend(comm); });
}

}  // namespace

int main([[maybe_unused]] int argc, [[maybe_unused]] char** argv) {
  std::cout << "header " << NCCL_VERSION_CODE << '\n';
#ifdef SPANCL_LOAD_NCCL
  for (const std::string& path : std::vector<std::string>(argv + 1, argv + argc)) {
    attempt([&] {
      const int version = spancl::load_nccl(path);
      std::cout << "loaded " << version << '\n';
    });
  }
  if (argc > 1) return 0;
#endif
  attempt(communicate);
}
