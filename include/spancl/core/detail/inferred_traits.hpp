#pragma once

// What the library concludes from a buffer's members, wherever `buffer_traits` is silent. It is a
// template of its own so that a specialisation of `buffer_traits` need give only what it corrects.

#include <spancl/core/buffer_traits.hpp>
#include <spancl/core/detail/type_name.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// True if the strides place the elements end to end, with the last index varying fastest, or the
/// first if `order` is column-major. A stride means nothing where there is no second element.
template <class Extent, class Stride>
constexpr bool has_dense_strides(std::size_t rank, element_order order, Extent extent_of,
                                 Stride stride_of) {
  bool is_dense = true;
  std::size_t expected = 1;
  for (std::size_t step = 0; step < rank; ++step) {
    const std::size_t axis = order == element_order::column_major ? step : rank - 1 - step;
    const auto extent = static_cast<std::size_t>(extent_of(axis));
    if (extent == 0) return true;
    is_dense = is_dense && (extent == 1 || static_cast<std::size_t>(stride_of(axis)) == expected);
    expected *= extent;
  }
  return is_dense;
}

constexpr element_order order_of_rank(std::size_t rank, bool is_column_major = false) {
  if (rank < 2) return element_order::flat;
  return is_column_major ? element_order::column_major : element_order::row_major;
}

/// The first `rank` extents, and then ones.
template <std::size_t MostDimensions, class Extent>
[[SPANCL_DETAIL_INLINE]] constexpr auto list_extents(std::size_t rank, Extent extent_of) {
  std::array<std::size_t, MostDimensions> extents{};
  for (std::size_t axis = 0; axis != MostDimensions; ++axis) {
    extents[axis] = axis < rank ? static_cast<std::size_t>(extent_of(axis)) : 1;
  }
  return extents;
}

template <class Buffer>
concept fixed_array = requires { std::tuple_size<Buffer>::value; };

template <class Buffer>
concept has_strides =
    requires { &Buffer::stride; } || requires { &Buffer::strides; } ||
    requires(Buffer& b) { b.stride(); } || requires(Buffer& b) { b.stride(0); } ||
    requires(Buffer& b) { b.strides(); } || requires(Buffer& b) { b.innerStride(); };

/// Thrust hands out a proxy for what the host cannot touch, and a reference for managed memory.
template <class Pointer>
concept gives_proxy = !std::is_reference_v<decltype(*std::declval<Pointer>())>;

template <class Buffer>
consteval memory_space container_space() {
  if constexpr (requires(Buffer& b) { requires std::is_class_v<decltype(b.data())>; }) {
    return gives_proxy<decltype(std::declval<Buffer&>().data())> ? memory_space::device
                                                                 : memory_space::unknown;
  } else if constexpr (
      requires(Buffer& b) { b.memory_resource(), b.stream(); } ||
      requires(Buffer& b) { b.set_value_to_zero_async(b.stream()); }) {
    return memory_space::device;  // RMM's containers
  } else if constexpr (requires { typename Buffer::allocator_type; } || fixed_array<Buffer>) {
    return memory_space::host;
  } else {
    return memory_space::unknown;
  }
}

/// Spans and containers.
template <class Buffer>
struct container_traits {
  static constexpr memory_space space = container_space<Buffer>();
  static constexpr bool is_owner = !std::is_trivially_destructible_v<Buffer> || fixed_array<Buffer>;
  static constexpr bool is_contiguous = !has_strides<Buffer>;
  static constexpr element_order order = element_order::flat;
};

template <class Buffer>
struct inferred_traits : container_traits<Buffer> {};

// Kokkos

template <class View>
concept kokkos_view = requires(const View& view) { view.span_is_contiguous(); };

/// For a view, or the accessor of an mdspan that was made from one.
template <class View>
consteval memory_space kokkos_space() {
  if constexpr (requires { typename View::memory_space; }) {
    // Both backends can reach the others: managed and pinned memory.
    if (name_has<typename View::memory_space>("::HostSpace")) return memory_space::host;
    if (name_has<typename View::memory_space>("::CudaSpace")) return memory_space::device;
  }
  return memory_space::unknown;
}

template <class View>
consteval element_order kokkos_order() {
  if constexpr (requires { typename View::array_layout; }) {
    const bool is_left = name_has<typename View::array_layout>("LayoutLeft");
    if constexpr (requires { std::integral_constant<std::size_t, View::rank>(); }) {
      return order_of_rank(View::rank, is_left);
    } else {
      return order_of_rank(2, is_left);  // a DynRankView
    }
  }
  return element_order::flat;
}

template <kokkos_view View>
struct inferred_traits<View> {
  static constexpr memory_space space = kokkos_space<View>();
  static constexpr element_order order = kokkos_order<View>();

  static auto shape(const View& view)
    requires requires { view.rank(), view.extent(0); }
  {
    return list_extents<8>(view.rank(), [&](std::size_t axis) { return view.extent(axis); });
  }

  /// Views count their references, so a temporary subview frees nothing.
  static bool is_owner(const View& view) {
    if constexpr (requires { view.use_count(); }) return view.use_count() == 1;
    return false;
  }

  static bool is_contiguous(const View& view) {
    // Kokkos's own answer allows any order of the strides.
    if constexpr (requires { view.rank(), view.extent(0), view.stride(0); }) {
      return has_dense_strides(
          view.rank(), order, [&](std::size_t axis) { return view.extent(axis); },
          [&](std::size_t axis) { return view.stride(axis); });
    } else {
      return view.span_is_contiguous();
    }
  }
};

// mdspan: the standard's, libcu++'s and the reference implementation

/// An accessor that gives no plain reference computes its elements, as one that scales them does.
template <class View>
concept mdspan_view = !kokkos_view<View> && requires(const View& view) {
  view.mapping();
  static_cast<typename View::element_type*>(view.data_handle());
  requires std::same_as<typename View::reference, typename View::element_type&>;
};

template <class Accessor>
consteval memory_space accessor_space() {
  if constexpr (requires { Accessor::is_host_accessible&& Accessor::is_device_accessible; }) {
    if (!Accessor::is_host_accessible) return memory_space::device;  // RAFT's accessors
    if (!Accessor::is_device_accessible) return memory_space::host;
  } else {
    if (name_has<Accessor>("::device_accessor<") || name_has<Accessor>("::__device_accessor<")) {
      return memory_space::device;
    }
    if (name_has<Accessor>("::host_accessor<") || name_has<Accessor>("::__host_accessor<")) {
      return memory_space::host;
    }
  }
  return kokkos_space<Accessor>();
}

template <class View>
struct mdspan_traits {
  static constexpr memory_space space = accessor_space<typename View::accessor_type>();
  static constexpr bool is_owner = false;
  static constexpr element_order order =
      order_of_rank(View::rank(), name_has<typename View::layout_type>("layout_left"));

  [[SPANCL_DETAIL_INLINE]] static auto shape(const View& view) {
    return list_extents<View::rank()>(View::rank(),
                                      [&](std::size_t axis) { return view.extent(axis); });
  }
};

template <class View>
concept has_dense_layout = type_name<typename View::layout_type>().ends_with("::layout_left") ||
                           type_name<typename View::layout_type>().ends_with("::layout_right");

template <mdspan_view View>
struct inferred_traits<View> : mdspan_traits<View> {
  static constexpr bool is_contiguous = has_dense_layout<View>;
};

template <mdspan_view View>
  requires(!has_dense_layout<View> && View::is_always_strided())
struct inferred_traits<View> : mdspan_traits<View> {
  static bool is_contiguous(const View& view) {
    // A layout of the user's may also start at an offset.
    if (static_cast<std::size_t>(view.mapping().required_span_size()) != view.size()) return false;
    if constexpr (View::rank() == 0) {
      return true;
    } else {
      return has_dense_strides(
          View::rank(), mdspan_traits<View>::order,
          [&](std::size_t axis) { return view.extent(axis); },
          [&](std::size_t axis) { return view.stride(axis); });
    }
  }
};

// Eigen

template <class Matrix>
concept eigen_matrix = requires(const Matrix& matrix) {
  matrix.innerStride(), matrix.outerStride(), Matrix::InnerStrideAtCompileTime;
  typename Matrix::PlainObject;
};

template <class Matrix>
struct eigen_traits {
  static constexpr bool holds_elements = std::is_base_of_v<typename Matrix::PlainObject, Matrix>;

  static constexpr memory_space space = holds_elements ? memory_space::host : memory_space::unknown;
  // A `Ref` to const holds a copy of what it cannot refer to.
  static constexpr bool is_owner = holds_elements || name_has<Matrix>("Eigen::Ref<const ");
  static constexpr element_order order =
      order_of_rank(Matrix::IsVectorAtCompileTime != 0 ? 1 : 2, Matrix::IsRowMajor == 0);

  static auto shape(const Matrix& matrix) { return std::array{matrix.rows(), matrix.cols()}; }
};

template <eigen_matrix Matrix>
struct inferred_traits<Matrix> : eigen_traits<Matrix> {
  static bool is_contiguous(const Matrix& matrix) {
    return has_dense_strides(
        2, element_order::row_major,
        [&](std::size_t axis) { return axis == 0 ? matrix.outerSize() : matrix.innerSize(); },
        [&](std::size_t axis) { return axis == 0 ? matrix.outerStride() : matrix.innerStride(); });
  }
};

template <eigen_matrix Matrix>
  requires(Matrix::InnerStrideAtCompileTime > 1 && Matrix::SizeAtCompileTime != 1)
struct inferred_traits<Matrix> : eigen_traits<Matrix> {
  static constexpr bool is_contiguous = false;
};

/// `Eigen::Tensor` and `Eigen::TensorMap`, whose `stride` only builds an expression.
template <class Tensor>
  requires requires { Tensor::NumIndices, Tensor::Layout; }
struct inferred_traits<Tensor> : container_traits<Tensor> {
  static constexpr bool is_contiguous = !name_has<Tensor>("TensorRef<");
  static constexpr bool is_owner = !name_has<Tensor>("TensorMap<");
  static constexpr element_order order =
      order_of_rank(static_cast<std::size_t>(Tensor::NumIndices), Tensor::Layout == 0);

  static auto shape(const Tensor& tensor) {
    constexpr auto rank = static_cast<std::size_t>(Tensor::NumIndices);
    return list_extents<rank>(rank, [&](std::size_t axis) { return tensor.dimensions()[axis]; });
  }
};

}  // namespace SPANCL_NAMESPACE::detail
