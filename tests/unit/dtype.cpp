// Element types that are known at run time.

#include <spancl/core/any_span.hpp>
#include <spancl/core/detail/factor.hpp>
#include <spancl/nccl/types.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <array>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <span>

namespace {

using Catch::Matchers::EndsWith;
using spancl::any_span;
using spancl::dtype;
using spancl::dtype_of;

template <class T>
constexpr bool is_described(dtype type, std::string_view name) {
  constexpr auto typed = spancl::detail::element_of<T>;
  const auto untyped = spancl::detail::element_for(type);
  return dtype_of<T>() == type && to_string(type) == name && size_of(type) == sizeof(T) &&
         typed.type == untyped.type && typed.lanes == untyped.lanes;
}

static_assert(is_described<bool>(dtype::boolean, "bool"));
static_assert(is_described<std::byte>(dtype::byte, "byte"));
static_assert(is_described<short>(dtype::int16, "int16"));
static_assert(is_described<unsigned short>(dtype::uint16, "uint16"));
static_assert(is_described<long long>(dtype::int64, "int64"));
static_assert(is_described<spancl::bfloat16_bits>(dtype::bfloat16, "bfloat16"));
static_assert(is_described<std::complex<float>>(dtype::complex64, "complex64"));
static_assert(is_described<std::complex<double>>(dtype::complex128, "complex128"));
static_assert(dtype_of(ncclBfloat16) == dtype::bfloat16);

/// A factor is rounded as CUDA rounds it, and refused if that moves it by more than half a unit in
/// the last place of a normal number.
template <class Lane>
void check_conversion(double value, int fraction_bits) {
  using namespace spancl::detail;
  const auto ours = as_lane(value, element_of<Lane>.type);
  const double rounded = static_cast<float>(Lane(value));
  const bool is_held = std::isinf(value) ? rounded == value
                                         : std::abs(rounded - value) <=
                                               std::ldexp(std::abs(value), -fraction_bits - 1);
  if (is_held ? ours != in_first_bytes(Lane(value)) : ours.has_value()) {
    FAIL(to_string(dtype_of<Lane>()) << " of " << value);
  }
}

}  // namespace

TEST_CASE("each of NCCL's types has the dtype of the type that visit gives", "[dtype]") {
  for (int code = 0; code < ncclNumTypes; ++code) {
    const auto type = static_cast<ncclDataType_t>(code);
    spancl::visit(type, [&]<class T>(std::type_identity<T>) {
      CHECK(dtype_of(type) == dtype_of<T>());
      CHECK(size_of(dtype_of(type)) == sizeof(T));
    });
  }
  CHECK_THROWS_WITH(dtype_of(ncclNumTypes), EndsWith("is no NCCL data type"));
}

TEST_CASE("a factor is rounded to a narrow float as CUDA rounds it", "[dtype]") {
  const auto check_all = [](double value) {
    check_conversion<__half>(value, 10);
    check_conversion<__nv_bfloat16>(value, 7);
    check_conversion<__nv_fp8_e4m3>(value, 3);
    check_conversion<__nv_fp8_e5m2>(value, 2);
  };
  // These steps meet every number and every tie of the four formats, in each binade that is tried.
  for (const int exponent :
       {-140, -133, -127, -126, -25, -24, -17, -15, -14, -10, -7, -6, -1, 0, 8, 15, 16, 127, 128}) {
    for (int step = 4096; step < 8192; ++step) {
      check_all(std::ldexp(step % 3 == 0 ? -step : step, exponent - 12));
    }
  }
  using limits = std::numeric_limits<double>;
  // Beside a tie by less than a float can tell, where rounding twice would go wrong.
  for (int step = 4096; step < 8192; step += 2) {
    check_all(std::nextafter(std::ldexp(step, -12), 0.0));
    check_all(std::nextafter(std::ldexp(step, -12), 2.0));
  }
  for (const double value : {limits::min(), 0.0, -0.0, 0.1, limits::max(), limits::infinity()}) {
    check_all(value);
  }
  __nv_fp8_e4m3 not_a_number;
  not_a_number.__x = static_cast<std::uint8_t>(
      spancl::detail::as_lane(limits::quiet_NaN(), spancl::detail::scalar::float8_e4m3).value());
  CHECK(std::isnan(static_cast<float>(not_a_number)));
}

TEST_CASE("any_span keeps its type and access, and refuses what cannot be a view", "[dtype]") {
  std::array<double, 4> values{};
  const any_span part = any_span(std::span<const double>(values)).subspan(1, 2);
  CHECK(part.data() == &values[1]);
  CHECK(part.size_bytes() == 16);
  CHECK(part.type() == dtype::float64);
  CHECK(part.is_read_only());
  CHECK_FALSE(any_span(values.data(), 4, dtype::float64).is_read_only());
  CHECK(any_span(nullptr, 0, dtype::float32).empty());

  CHECK_THROWS_WITH(part.subspan(1, 2), EndsWith("2 elements from 1 are not within its 2"));
  CHECK_THROWS_WITH(any_span(values.data(), -1, dtype::int8), EndsWith("cannot have -1 elements"));
  CHECK_THROWS_AS(any_span(values.data(), 1ULL << 61, dtype::int64), spancl::argument_error);
  CHECK_THROWS_WITH(any_span(nullptr, 1, dtype::int8), EndsWith("at a null address"));
  CHECK_THROWS_WITH(any_span(values.data(), 1, dtype{99}), EndsWith("99 is no dtype"));
}
