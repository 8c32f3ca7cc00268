// CUB's radix sort and merge sort, as kernels of the op in sort.cpp.

#include <kernelgate/kernel.h>

#include <cub/device/device_merge_sort.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cuda/std/functional>

#include <stdexcept>

namespace {

struct RadixSort {
  template <typename Key>
  static cudaError_t sort_keys(void* workspace, std::size_t& bytes, const Key* keys, Key* sorted, std::int64_t n,
                               cudaStream_t stream) {
    return cub::DeviceRadixSort::SortKeys(workspace, bytes, keys, sorted, n, 0, 8 * sizeof(Key), stream);
  }
};

struct MergeSort {
  template <typename Key>
  static cudaError_t sort_keys(void* workspace, std::size_t& bytes, const Key* keys, Key* sorted, std::int64_t n,
                               cudaStream_t stream) {
    return cub::DeviceMergeSort::SortKeysCopy(workspace, bytes, keys, sorted, n, cuda::std::less<Key>{}, stream);
  }
};

/// With a null `workspace`, CUB does not sort, and only returns the workspace size that it needs.
template <typename Sort, typename Key>
std::size_t call_cub(kg::Call& call, void* workspace, std::size_t bytes) {
  const cudaError_t error =
      Sort::sort_keys(workspace, bytes, call.in<Key>("keys"), call.out<Key>("sorted"), call.axis("n"), call.stream());
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
  return bytes;
}

template <typename Sort>
auto make_workspace_setup() {
  return kg::typed<std::int32_t, std::int64_t>(
      []<typename Key>(kg::Call& call) { call.request_workspace(call_cub<Sort, Key>(call, nullptr, 0)); });
}

template <typename Sort>
auto make_sort_kernel() {
  return kg::typed<std::int32_t, std::int64_t>(
      []<typename Key>(kg::Call& call) { call_cub<Sort, Key>(call, call.workspace(), call.workspace_bytes()); });
}

}  // namespace

KG_KERNEL(sort, radix, make_sort_kernel<RadixSort>()).on(kg::cuda).setup(make_workspace_setup<RadixSort>());
KG_KERNEL(sort, merge, make_sort_kernel<MergeSort>()).on(kg::cuda).setup(make_workspace_setup<MergeSort>());
