#pragma once

// Ranks as threads, and assertions that any of them may make.

#include <spancl/spancl.hpp>

#include <catch2/catch_test_macros.hpp>

#include <atomic>
#include <barrier>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <source_location>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace test {

using action = std::function<void()>;
using ints = spancl::device_buffer<int>;
using texts = std::vector<std::string>;

/// The place where it is declared, to pass to a call and to look for in its message.
struct site {
  explicit site(std::source_location here = std::source_location::current()) : where(here) {}

  [[nodiscard]] std::string text(unsigned lines_below = 0) const {
    const std::string path = where.file_name();
    return path.substr(path.rfind('/') + 1) + ":" + std::to_string(where.line() + lines_below);
  }

  std::source_location where;
};

/// Catch2 takes one assertion at a time.
inline void expect(bool holds, const std::string& detail = "", site place = site()) {
  static std::mutex turn;
  const std::lock_guard lock(turn);
  INFO(place.text() << ": " << detail);
  CHECK(holds);
}

inline void expect_parts(const std::string& text, const texts& parts, site place = site()) {
  for (const std::string& part : parts) {
    std::string detail = "looking for '" + part;
    expect(text.find(part) != std::string::npos, detail.append("' in: ").append(text), place);
  }
}

/// Returns the message, which has all of `parts`.
template <class Error>
std::string expect_error(const action& call, const texts& parts, site place = site()) {
  try {
    call();
    expect(false, "nothing was thrown", place);
  } catch (const spancl::error& failure) {
    const std::string text = failure.what();
    expect(dynamic_cast<const Error*>(&failure) != nullptr, "the class of: " + text, place);
    expect_parts(text, parts, place);
    return text;
  }
  return "";
}

inline void at_once(const std::vector<action>& actions) {
  std::vector<std::jthread> threads;
  threads.reserve(actions.size());
  for (const action& one : actions) threads.emplace_back(one);
}

/// For tests that are about a timeout.
inline spancl::options impatient(bool checked = false) {
  const char* factor = std::getenv("SPANCL_TEST_TIMEOUT_FACTOR");
  return {.timeout = std::chrono::milliseconds(
              static_cast<int>(1500 * (factor != nullptr ? std::atof(factor) : 1))),
          .checked = checked};
}

/// One thread's rank in a job.
struct seat : spancl::placement {
  std::shared_ptr<spancl::store> store;
  std::barrier<>* everyone;
  ncclUniqueId* id;

  /// Waits for the job's other threads, outside the library.
  void meet() const { everyone->arrive_and_wait(); }

  [[nodiscard]] spancl::communicator<> connect(const spancl::options& settings = {},
                                               cudaStream_t stream = nullptr) const {
    meet();
    return spancl::connect(*this, store, settings, stream);
  }

  [[nodiscard]] spancl::communicator<> connect_without_store(
      const spancl::options& settings = {}) const {
    meet();
    return spancl::connect(
        static_cast<const placement&>(*this), [this](ncclUniqueId& mine) { share(mine); },
        settings);
  }

  /// A handle for the caller to free.
  [[nodiscard]] ncclComm_t raw_handle() const {
    ncclUniqueId mine{};
    if (rank == 0) expect(ncclGetUniqueId(&mine) == ncclSuccess);
    share(mine);
    ncclComm_t handle = nullptr;
    expect(ncclCommInitRank(&handle, size, mine, rank) == ncclSuccess);
    meet();
    return handle;
  }

  void share(ncclUniqueId& mine) const {
    if (rank == 0) *id = mine;
    meet();
    mine = *id;
  }
};

/// No device is used twice, so that what one job leaves stuck cannot hold up another.
inline int fresh_devices(int count) {
  static std::atomic<int> next = 1;
  return next.fetch_add(count);
}

/// Runs `body` on a thread for each rank.
inline void on_threads(
    int size, const std::function<void(const seat&)>& body,
    const std::shared_ptr<spancl::store>& store = std::make_shared<spancl::memory_store>()) {
  std::barrier<> everyone(size);
  ncclUniqueId id{};
  const int first_device = fresh_devices(size);
  std::vector<action> ranks;
  ranks.reserve(static_cast<std::size_t>(size));
  for (int rank = 0; rank < size; ++rank) {
    ranks.emplace_back([&, rank] {
      try {
        expect(cudaSetDevice(first_device + rank) == cudaSuccess, "SPANCL_SIM_DEVICES is too low");
        body({{rank, size, first_device + rank}, store, &everyone, &id});
      } catch (const std::exception& failure) {
        expect(false, failure.what());
      }
      everyone.arrive_and_drop();
    });
  }
  at_once(ranks);
}

inline ints filled(std::size_t count, int value) { return ints(std::vector<int>(count, value)); }

/// Requires that a sum over `comm` gives what its ranks add up to.
inline void expect_working(spancl::communicator_ref comm, site place = site()) {
  ints data = filled(2, comm.to_global(comm.rank()) + 1);
  spancl::all_reduce(comm, data, spancl::sum);
  comm.synchronize();
  int total = 0;
  for (const int rank : comm.global_ranks()) total += rank + 1;
  expect(data.to_host() == std::vector{total, total}, "the sum", place);
}

}  // namespace test
