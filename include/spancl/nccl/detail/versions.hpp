#pragma once

#include <spancl/core/detail/text.hpp>
#include <spancl/nccl/detail/namespace.hpp>

#include <string>

namespace SPANCL_NCCL_DETAIL_NAMESPACE {

/// The first version with each feature.
namespace since {
inline constexpr int supported = NCCL_VERSION(2, 19, 0);
inline constexpr int simulated_groups = NCCL_VERSION(2, 22, 0);
inline constexpr int peers_need_registration = NCCL_VERSION(2, 23, 0);
inline constexpr int scalable = NCCL_VERSION(2, 23, 4);
inline constexpr int float8 = NCCL_VERSION(2, 24, 0);
inline constexpr int jobs_end_by_polling = NCCL_VERSION(2, 26, 0);
inline constexpr int shrink = NCCL_VERSION(2, 27, 0);
inline constexpr int windows = NCCL_VERSION(2, 27, 0);
inline constexpr int all_to_all = NCCL_VERSION(2, 28, 0);  // gather and scatter too
inline constexpr int revoke = NCCL_VERSION(2, 28, 7);
inline constexpr int suspend = NCCL_VERSION(2, 29, 7);
inline constexpr int long_groups = NCCL_VERSION(2, 29, 7);
inline constexpr int pools_cannot_register = NCCL_VERSION(2, 30, 3);
// It is in 2.32 and not in 2.30.
inline constexpr int finalize_barrier = NCCL_VERSION(2, 31, 0);
}  // namespace since

/// "2.27" or "2.30.7".
inline std::string version_name(int code) {
  const int major_unit = code < 10000 ? 1000 : 10000;  // the former before 2.9
  const std::string series = concat(code / major_unit, ".", code % major_unit / 100);
  return code % 100 == 0 ? series : concat(series, ".", code % 100);
}

}  // namespace SPANCL_NCCL_DETAIL_NAMESPACE
