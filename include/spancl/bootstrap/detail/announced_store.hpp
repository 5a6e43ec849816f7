#pragma once

// A store for the ranks of an MPI communicator. MPI only carries the address of rank 0's server:
// the store itself must work from a second thread, and after other ranks have hung or died.

#include <spancl/bootstrap/detail/broadcast_group.hpp>
#include <spancl/bootstrap/detail/launcher.hpp>

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// What rank 0 tells the others. MPI sends it as bytes, so it holds zero-terminated text.
struct store_announcement {
  std::array<char, 40> job_id{};
  std::array<char, 32> meeting{};  // a secret, so that only these ranks can come to it
  std::array<char, 256> host{};    // empty if the store is in a directory
  int port = 0;
  std::array<char, 512> failure{};
};

template <std::size_t Size>
void fill_text(std::array<char, Size>& field, std::string_view text) {
  text.copy(field.data(), Size - 1);
}

/// The rank and size in `group`, and the local rank in the whole job, which picks the device.
inline launcher_environment place_in(const broadcast_group& group) {
  launcher_environment place;
  place.rank = group.rank;
  place.size = group.size;
  place.local_rank = int_variable("LOCAL_RANK", 0);
  if (const launcher* from = find_launcher()) {
    if (!place.local_rank) place.local_rank = local_rank_under(*from);
    place.one_host = is_on_one_host(*from, group.world_size);
  }
  if (group.world_size == 1 && !place.local_rank) place.local_rank = 0;
  return place;
}

/// Rank 0's part. It opens no store if that is in a directory.
inline opened_store prepare_store(store_announcement& announcement,
                                  const launcher_environment& place, const deadline& limit) {
  const std::string job_id = process_id();
  fill_text(announcement.job_id, job_id);
  fill_text(announcement.meeting, random_token());
  if (read_variable("SPANCL_STORE").starts_with('/')) return {};
  require_descriptors_for(place.size);
  try {
    const endpoint named = is_set("SPANCL_STORE") ? requested_endpoint()
                           : place.one_host       ? local_endpoint(job_id)
                                                  : endpoint{host_name(), 0};
    const listening_plan plan(named, !place.one_host);
    const endpoint bound = serve_in_this_process(plan.address, job_id);
    fill_text(announcement.host, plan.why_everywhere.empty() ? bound.host : named.host);
    announcement.port = bound.port;
    return join_own_server(plan, bound, job_id, announcement.meeting.data(), limit);
  } catch (const backend_error& failure) {
    throw config_error(concat(failure.what(), "; set SPANCL_STORE to an address of rank 0's host"));
  }
}

/// Collective over `group`, where `place` is this process's.
inline opened_store open_announced_store(const broadcast_group& group, launcher_environment place,
                                         const deadline& limit) {
  if (place.size == 1) return {std::make_shared<memory_store>()};
  store_announcement announcement;
  opened_store own;
  try {
    if (place.rank == 0) own = prepare_store(announcement, place, limit);
  } catch (const error& failure) {
    fill_text(announcement.failure, failure.what());
  }
  group.broadcast(std::as_writable_bytes(std::span(&announcement, 1)), limit);
  if (announcement.failure.front() != '\0') {
    throw config_error(concat("rank 0 has no store: ", announcement.failure.data()));
  }
  if (own.shared) return own;
  const char* const meeting = announcement.meeting.data();
  if (announcement.host.front() == '\0') {
    return {std::make_shared<directory_store>(read_variable("SPANCL_STORE"), meeting)};
  }
  place.address = {announcement.host.data(), announcement.port};
  place.job_id = announcement.job_id.data();
  return {std::make_shared<job_store>(std::move(place), meeting, limit)};
}

}  // namespace SPANCL_NAMESPACE::detail
