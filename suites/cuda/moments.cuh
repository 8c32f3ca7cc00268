#pragma once
// The mean and variance of a row in one pass, with the accuracy of two. It saves a read of a row that does not fit in
// registers.

#include "../formulas.h"
#include "pack.cuh"

namespace suites::cuda {

struct PartialMoments {
  float count, mean;
  float squared_deviations;  ///< The sum of (x - mean)².
};

/// The pairwise update of Chan, Golub and LeVeque.
struct MergeMoments {
  static constexpr PartialMoments identity{};

  __device__ PartialMoments operator()(const PartialMoments& a, const PartialMoments& b) const {
    const float count = a.count + b.count, delta = b.mean - a.mean;
    const float b_weight = a.count == 0 ? 1 : math::divide_fast(b.count, count);
    return {count, a.mean + delta * b_weight,
            a.squared_deviations + b.squared_deviations + a.count * b_weight * delta * delta};
  }
};

/// A pack is already in registers, where two passes cost less than one merge per element.
template <typename Function, int Width>
__device__ PartialMoments reduce_pack(MergeMoments /*operation*/, Function function, const Pack<float, Width>& pack) {
  const float mean = reduce_pack(Add{}, function, pack) / Width;
  return {Width, mean, reduce_pack(Add{}, [&](float x) { return Square{}(function(x) - mean); }, pack)};
}

template <typename Row>
__device__ Moments compute_moments_in_one_pass(const Row& row) {
  const PartialMoments total = row.reduce(MergeMoments{});
  return {total.mean, math::divide_fast(total.squared_deviations, total.count)};
}

}  // namespace suites::cuda
