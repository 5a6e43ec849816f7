// traced NAME [die]: two ranks in one process make two calls. With "die", it is killed in a third.
// With the name "barriers", the calls are barriers of the set.

#include <spancl/spancl.hpp>

#include <csignal>
#include <cstdio>
#include <memory>
#include <string_view>
#include <vector>

namespace {

struct killer final : spancl::call_observer {
  void begin(const spancl::call_info& call) noexcept override {
    if (call.number == 3) std::raise(SIGKILL);
  }
};

}  // namespace

int main(int count, char** arguments) try {
  const auto gpus =
      spancl::connect_all({0, 1}, {.name = arguments[1], .observer = std::make_shared<killer>()},
                          spancl::owned_stream{});
  std::vector<spancl::device_buffer<float>> values;
  for (const auto& comm : gpus) values.emplace_back(4, comm);
  for (int call = 0; call < count; ++call) {
    if (std::string_view(arguments[1]) == "barriers") {
      spancl::barrier(gpus);
      continue;
    }
    const char* label = call == 0 ? arguments[1] : "";
    spancl::grouped(gpus, [&] {
      spancl::broadcast(gpus[0].labelled(label), values[0], 0);
      spancl::broadcast(gpus[1].labelled(label), values[1], 0);
    });
  }
  gpus.synchronize();
} catch (const spancl::config_error& failure) {
  std::puts(failure.what());
  return 1;
}
