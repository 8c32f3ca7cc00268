#pragma once
// The gate's passes over an output. Each reads its operands once. All pointers refer to memory of the output's device.

#include <kernelgate/types.h>

#include "harness/rule/rule.h"

struct CUstream_st;

namespace kg::rule {

/// Divides a contiguous output into tiles that do not cross row boundaries.
struct Tiling {
  static constexpr std::int64_t tile_width = 2048;

  struct Tile {
    std::int64_t row, begin;
    int size;
  };

  std::int64_t row_count = 0, column_count = 0;

  [[nodiscard]] KG_HOST_DEVICE std::int64_t get_tiles_per_row() const {
    return (column_count + tile_width - 1) / tile_width;
  }
  [[nodiscard]] KG_HOST_DEVICE std::int64_t get_tile_count() const { return row_count * get_tiles_per_row(); }
  [[nodiscard]] KG_HOST_DEVICE Tile get_tile(std::int64_t index) const {
    const std::int64_t row = index / get_tiles_per_row();
    const std::int64_t column = (index - row * get_tiles_per_row()) * tile_width;
    const std::int64_t remaining = column_count - column;
    return {row, row * column_count + column, static_cast<int>(remaining < tile_width ? remaining : tile_width)};
  }
};

/// Summarizes R and T for each tile, and converts T to the dtype's `ComputeType`.
struct SummaryPass {
  DType dtype;
  Tiling tiling;
  Format format;
  const void* reference;
  const double* truth;      ///< If null, T is R.
  void* narrow_truth;       ///< Receives T. May be null.
  ReferenceSummary* tiles;  ///< Receives one summary per tile.
};

/// Compares C with T.
struct ComparePass {
  DType dtype;
  Tiling tiling;
  Format format;
  const void* candidate;
  const void* reference;
  const void* narrow_truth;
  const void* row_bounds;  ///< One RowBound of the dtype's `ComputeType` per row.
  std::uint8_t* flags;     ///< Receives the flags of each element. May be null.
};

/// Calls `visitor` with a value of the type in which `dtype` is stored.
template <typename Visitor>
auto visit_stored_type(DType dtype, Visitor visitor) {
  if (dtype == float64) return visitor(double{});
  if (dtype == float32) return visitor(float{});
  if (dtype == float16) return visitor(Half{});
  return visitor(BFloat16{});
}

void summarize_on_cpu(const SummaryPass& pass);
[[nodiscard]] ErrorStatistics compare_on_cpu(const ComparePass& pass);

// Defined only in a CUDA build. `compare_on_gpu` synchronizes `stream`.
void summarize_on_gpu(const SummaryPass& pass, CUstream_st* stream);
[[nodiscard]] ErrorStatistics compare_on_gpu(const ComparePass& pass, CUstream_st* stream);

}  // namespace kg::rule
