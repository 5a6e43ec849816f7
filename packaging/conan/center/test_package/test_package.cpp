#include <spancl/core/layout.hpp>
#include <spancl/version.hpp>

#include <cstdio>

int main() {
  const spancl::layout rows{2, 0, 3};
  std::printf("spancl %d: %zu rows\n", SPANCL_VERSION_CODE, rows.total());
  return rows.total() == 5 ? 0 : 1;
}
