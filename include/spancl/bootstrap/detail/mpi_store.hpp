#pragma once

// A store for the ranks of an MPI communicator. MPI only carries the address of rank 0's server:
// the store itself must work from a second thread, and after other ranks have hung or died.

#include <spancl/bootstrap/detail/environment.hpp>
#include <spancl/bootstrap/detail/job_store.hpp>
#include <spancl/bootstrap/detail/launcher.hpp>
#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/detail/token.hpp>
#include <spancl/core/error.hpp>
#include <spancl/core/store.hpp>

#include <mpi.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// What rank 0 tells the others. MPI sends it as bytes, so it holds zero-terminated text.
struct store_announcement {
  std::array<char, 32> job{};
  std::array<char, 32> meeting{};  // keeps communicators that share a server apart
  std::array<char, 128> host{};    // empty if the store is in a directory
  int port = 0;
  std::array<char, 512> failure{};
};

template <std::size_t Size>
void fill_text(std::array<char, Size>& field, std::string_view text) {
  text.copy(field.data(), Size - 1);
}

inline void check_start_up_call(int status, std::string_view name) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  int error_class = 0;
  MPI_Error_string(status, text.data(), &length);
  MPI_Error_class(status, &error_class);
  throw backend_error(concat(name, " failed: ", text.data()), error_class);
}

/// The rank and size in `comm`, and the local rank in the whole job, which picks the device.
inline launcher_environment place_in(MPI_Comm comm) {
  int started = 0;
  int finished = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&finished);
  if (!started) throw argument_error("MPI_Init has not been called");
  if (finished) throw argument_error("MPI_Finalize has been called");
  if (comm == MPI_COMM_NULL) throw argument_error("the MPI communicator is MPI_COMM_NULL");
  int two_groups = 0;
  check_start_up_call(MPI_Comm_test_inter(comm, &two_groups), "MPI_Comm_test_inter");
  if (two_groups) throw argument_error("the MPI communicator is an intercommunicator");

  launcher_environment place;
  check_start_up_call(MPI_Comm_rank(comm, &place.rank), "MPI_Comm_rank");
  check_start_up_call(MPI_Comm_size(comm, &place.size), "MPI_Comm_size");
  int world_size = 0;
  check_start_up_call(MPI_Comm_size(MPI_COMM_WORLD, &world_size), "MPI_Comm_size");
  place.local_rank = int_variable("LOCAL_RANK", 0);
  if (const auto launcher = read_mpirun_or_srun(); launcher && !place.local_rank) {
    place.local_rank = launcher->local_rank;
  }
  if (world_size == 1 && !place.local_rank) place.local_rank = 0;
  return place;
}

inline endpoint choose_mpi_endpoint(std::string_view job) {
  if (is_set("SPANCL_STORE")) return requested_endpoint();
  if (const auto launcher = read_mpirun_or_srun(); launcher && launcher->one_host) {
    return local_endpoint(job);
  }
  std::array<char, 256> host{};
  if (::gethostname(host.data(), host.size() - 1) < 0) throw_errno("cannot read the host's name");
  return {host.data(), 0};
}

/// Rank 0's part. Returns the server, unless the store is in a directory.
inline std::shared_ptr<job_server> prepare_store(store_announcement& news, int size) {
  static const std::string job = random_token();
  fill_text(news.job, job);
  fill_text(news.meeting, random_token());
  if (read_variable("SPANCL_STORE").starts_with('/')) return nullptr;
  require_descriptors_for(size);
  try {
    auto server = job_server::find_or_start(choose_mpi_endpoint(job), job);
    fill_text(news.host, server->address().host);
    news.port = server->address().port;
    return server;
  } catch (const backend_error& failure) {
    throw config_error(concat(failure.what(), "; set SPANCL_STORE to an address of rank 0's host"));
  }
}

inline store_announcement broadcast_within(const deadline& limit, const store_announcement& news,
                                           MPI_Comm comm, int rank) {
  auto buffer = std::make_unique<store_announcement>(news);
  MPI_Request request = MPI_REQUEST_NULL;
  check_start_up_call(
      MPI_Ibcast(buffer.get(), static_cast<int>(sizeof news), MPI_BYTE, 0, comm, &request),
      "MPI_Ibcast");
  const bool arrived = poll_until(limit, [&] {
    int done = 0;
    check_start_up_call(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    return done != 0;
  });
  if (arrived) return *buffer;
  // A collective cannot be cancelled, so MPI may still write there.
  [[maybe_unused]] const store_announcement* const abandoned = buffer.release();
  throw timeout_error(
      concat("timed out after ", limit.timeout(), ": ",
             rank == 0 ? "some rank of the MPI communicator never came"
                       : "rank 0 never came, or a rank that MPI passes its broadcast through"));
}

/// Collective over `comm`, where `place` is this process's.
inline std::shared_ptr<store> open_mpi_store(MPI_Comm comm, const launcher_environment& place,
                                             const deadline& limit) {
  if (place.size == 1) return std::make_shared<memory_store>();
  store_announcement news;
  std::shared_ptr<job_server> server;
  try {
    if (place.rank == 0) server = prepare_store(news, place.size);
  } catch (const error& failure) {
    fill_text(news.failure, failure.what());
  }
  news = broadcast_within(limit, news, comm, place.rank);
  if (news.failure.front() != '\0') {
    throw config_error(concat("rank 0 has no store: ", news.failure.data()));
  }
  if (news.host.front() == '\0') {
    return std::make_shared<directory_store>(read_variable("SPANCL_STORE"), news.meeting.data());
  }
  return join_job_store({news.host.data(), news.port}, news.job.data(), news.meeting.data(),
                        std::move(server), limit);
}

}  // namespace SPANCL_NAMESPACE::detail
