#pragma once

// torchrun's agent already serves PyTorch's own store on MASTER_PORT. So rank 0 serves ours on a
// free port and leaves the address with the agent. That takes four of the agent's requests, which
// have been the same since PyTorch 2.2.

#include <spancl/bootstrap/detail/environment.hpp>
#include <spancl/bootstrap/detail/tcp/listening.hpp>
#include <spancl/core/detail/codec.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// The one entry that a job keeps in the agent's store.
class torchrun_agent {
 public:
  torchrun_agent(descriptor socket, std::string_view job_id)
      : socket_(std::move(socket)), key_(concat("/spancl/", digest(job_id))) {
    send(encode(validate_request, validation_number));
  }

  /// The address from which this machine reaches the agent, and so the job's network.
  [[nodiscard]] std::string own_host() const { return endpoint_of(socket_).host; }

  [[nodiscard]] bool is_on_this_host() const {
    return is_loopback(own_host()) || own_host() == endpoint_of(socket_, ::getpeername).host;
  }

  void publish(const endpoint& where) {
    send(encode(set_request, key_, where.text()));
    // A `set` has no reply, and must not be lost when the socket closes.
    if (!has_entry()) throw backend_error("it did not keep a value");
  }

  /// What was published last, which may be from before a restart.
  std::optional<endpoint> look_up() {
    if (!has_entry()) return std::nullopt;
    send(encode(get_request, key_));
    const auto size = decode<std::uint64_t>(receive(8));
    if (size > largest_entry) throw backend_error("it does not speak PyTorch's store protocol");
    return parse_endpoint(receive(size));
  }

 private:
  static constexpr char validate_request = 0;
  static constexpr char set_request = 1;
  static constexpr char get_request = 3;
  static constexpr char check_request = 5;
  static constexpr char ready_reply = 0;
  static constexpr std::uint32_t validation_number = 0x3c85f7ce;
  static constexpr std::size_t largest_entry = 2048;

  bool has_entry() {
    send(encode(check_request, std::array{key_}));
    return receive(1).front() == ready_reply;
  }

  void send(std::string_view bytes) { send_all(socket_, bytes, deadline(store_timeout)); }

  std::string receive(std::size_t size) {
    const deadline limit(store_timeout);
    while (input_.size() < size) receive_more(socket_, input_, limit);
    std::string bytes = input_.substr(0, size);
    input_.erase(0, size);
    return bytes;
  }

  descriptor socket_;
  std::string key_;
  std::string input_;
};

}  // namespace SPANCL_NAMESPACE::detail
