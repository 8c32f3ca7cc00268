// Two sorts over two key types, where one is the other's baseline. sort.cu has their GPU variants.
//
//   build/bin/example_sort examples/sort.yaml

#include <kernelgate/kernelgate.h>

#include <algorithm>
#include <array>
#include <numeric>

KG_OP(sort)
    .dtypes({kg::int32, kg::int64})
    .input("keys", {"n"})
    .range(-1'000'000'000, 1'000'000'000)
    .output("sorted", {"n"})
    .non_compute();

KG_REFERENCE(sort, [](const at::Tensor& keys) { return std::get<0>(keys.sort()); });

namespace {

/// One pass of a radix sort: a stable counting sort of `keys` by their byte with index `byte`.
template <typename Key>
void sort_by_byte(std::size_t byte, std::span<const Key> keys, Key* sorted) {
  // With the sign bit flipped, negative keys come first.
  const unsigned flip = byte + 1 == sizeof(Key) ? 0x80 : 0;
  const auto get_digit = [=](Key key) { return static_cast<std::uint8_t>(key >> (8 * byte)) ^ flip; };
  std::array<std::size_t, 256> offsets{};
  for (const Key key : keys) ++offsets[get_digit(key)];
  std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), std::size_t{0});
  for (const Key key : keys) sorted[offsets[get_digit(key)]++] = key;
}

const auto run_radix_sort = []<typename Key>(kg::Call& call) {
  const std::size_t n = call.axis("n");
  const Key* from = call.in<Key>("keys");
  // An even number of passes, so the last one writes the output.
  const std::array buffers{static_cast<Key*>(call.workspace()), call.out<Key>("sorted")};
  for (std::size_t byte = 0; byte < sizeof(Key); ++byte) {
    sort_by_byte<Key>(byte, {from, n}, buffers[byte % 2]);
    from = buffers[byte % 2];
  }
};

const auto run_merge_sort = []<typename Key>(kg::Call& call) {
  Key* sorted = call.out<Key>("sorted");
  std::stable_sort(sorted, std::copy_n(call.in<Key>("keys"), call.axis("n"), sorted));
};

}  // namespace

KG_KERNEL(sort, radix, kg::typed<std::int32_t, std::int64_t>(run_radix_sort)).on(kg::cpu).setup([](kg::Call& call) {
  call.request_workspace(call.axis("n") * kg::size_of(call.dtype()));
});
KG_KERNEL(sort, merge, kg::typed<std::int32_t, std::int64_t>(run_merge_sort)).on(kg::cpu);
