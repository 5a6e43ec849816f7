// nvcc rewrites host code before the host compiler sees it, and can change what braces mean.
#include <spancl/core/layout.hpp>
#include <spancl/core/rank_list.hpp>

namespace {

std::size_t ranks_in(spancl::rank_list ranks = {}) { return ranks.size(); }
bool is_empty(const spancl::layout& blocks) { return blocks == spancl::layout(); }

}  // namespace

int main() {
  const bool empty_stays_empty = ranks_in() == 0 && ranks_in({}) == 0 && is_empty({});
  return empty_stays_empty && ranks_in({0}) == 1 ? 0 : 1;
}
