#include "plugin.hpp"

#include <spancl/mpi.hpp>
#include <spancl/spancl.hpp>

#include <memory>
#include <span>

namespace {

template <class Comm>
Comm& as(void* comm) {
  return *static_cast<Comm*>(comm);
}

template <auto Open, class Comm = decltype(Open())>
constexpr backend_calls calls_on() {
  return {
      .open = []() -> void* { return new Comm(Open()); },
      .split = [](void* comm) -> void* { return new Comm(*spancl::split(as<Comm>(comm), 0, 0)); },
      .close = [](void* comm) { std::unique_ptr<Comm>(&as<Comm>(comm))->close(); },
      .grouped = [](void* comm,
                    const std::function<void()>& body) { spancl::grouped(as<Comm>(comm), body); },
      .open_group = [](void* comm) -> void* {
        return new spancl::call_batch(spancl::grouped(as<Comm>(comm)));
      },
      .launch_group =
          [](void* batch) {
            std::unique_ptr<spancl::call_batch>(&as<spancl::call_batch>(batch))->launch();
          },
      .count_ranks = [](void* comm) -> std::string {
        try {
          return std::to_string(spancl::all_reduce_value(as<Comm>(comm), 1, spancl::sum));
        } catch (const spancl::argument_error&) {
          return "argument_error";
        }
      },
      .all_reduce =
          [](void* comm, int* value) {
            spancl::all_reduce(as<Comm>(comm), std::span(value, 1), spancl::sum);
          },
      .send = [](void* comm, const int* value,
                 int peer) { spancl::send(as<Comm>(comm), std::span(value, 1), peer); },
      .recv = [](void* comm, int* value,
                 int peer) { spancl::recv(as<Comm>(comm), std::span(value, 1), peer); },
      .synchronize = [](void* comm) { as<Comm>(comm).synchronize(); },
      .history = [](void* comm) { return as<Comm>(comm).history(); },
  };
}

auto connect_world() { return spancl::connect(); }
auto borrow_world() { return spancl::mpi::borrow(MPI_COMM_WORLD); }

}  // namespace

const plugin_calls* calls_of_plugin() {
  static const plugin_calls calls{calls_on<connect_world>(), calls_on<borrow_world>()};
  return &calls;
}
