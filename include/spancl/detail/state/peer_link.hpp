#pragma once

#include <spancl/core/detail/blocks.hpp>
#include <spancl/core/detail/call.hpp>
#include <spancl/core/store.hpp>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>

namespace SPANCL_NAMESPACE::detail {

class communicator_state;

/// What the ranks concluded when they compared their calls.
struct comparison {
  enum class outcome : std::uint8_t {
    agreed,
    refused,   // the calls agree, but some rank's arguments are wrong
    mismatch,  // the calls differ
    timeout,   // some rank never came
  };
  outcome result = outcome::agreed;
  std::string text;

  static auto fields(auto& self) { return std::tie(self.result, self.text); }
};

/// What one communicator can learn about its other ranks through the job's store. An interface,
/// so that a program without a store compiles none of what is behind it.
class peer_link {
 public:
  peer_link() = default;
  peer_link(const peer_link&) = delete;
  peer_link& operator=(const peer_link&) = delete;
  virtual ~peer_link() = default;

  /// Why a wait did not end, as far as the other ranks' histories show. Takes bounded time.
  virtual std::string diagnose() = 0;

  /// Adds a call, not yet in the history, to the next comparison.
  virtual void note_call(const call& c, const operand& in, const operand& out) = 0;
  /// Adds a call that this rank refuses to the next comparison.
  virtual void note_refusal(const call& c, std::string_view cause) = 0;
  /// Hands in what was noted, if anything, without waiting.
  virtual void post() = 0;
  /// Waits for the other ranks to hand in theirs.
  virtual comparison await() = 0;

  [[nodiscard]] virtual store& shared_store() const = 0;
  /// Names this communicator in the store; equal on all its ranks.
  [[nodiscard]] virtual const std::string& key() const = 0;
  /// A link for another communicator of the same job.
  [[nodiscard]] virtual std::unique_ptr<peer_link> link_for(const communicator_state& other,
                                                            std::string key) const = 0;
};

}  // namespace SPANCL_NAMESPACE::detail
