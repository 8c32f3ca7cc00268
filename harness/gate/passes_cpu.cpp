#include "harness/gate/passes.h"

#if defined(__x86_64__) && !defined(__clang__)
#define KG_CLONE_PER_ISA [[gnu::flatten, gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
#define KG_CLONE_PER_ISA
#endif

namespace kg::rule {
namespace {

// Up to this many elements, starting the other OpenMP threads takes longer than it saves.
constexpr std::int64_t max_serial_element_count = 65536;

template <typename Stored>
ReferenceSummary summarize_typed_tile(const SummaryPass& pass, Tiling::Tile tile) {
  const Stored* stored = static_cast<const Stored*>(pass.reference) + tile.begin;
  double references[Tiling::tile_width];  // NOLINT(modernize-avoid-c-arrays): deliberately uninitialized.
  double truths[Tiling::tile_width];      // NOLINT(modernize-avoid-c-arrays)
  for (int i = 0; i < tile.size; ++i) references[i] = decode_value(stored[i]);
  const double* wide = pass.truth != nullptr ? pass.truth + tile.begin : references;
  for (int i = 0; i < tile.size; ++i) truths[i] = select_truth(references[i], wide[i]);
  if (pass.narrow_truth != nullptr) {
    auto* narrow = static_cast<ComputeType<Stored>*>(pass.narrow_truth) + tile.begin;
    for (int i = 0; i < tile.size; ++i) narrow[i] = static_cast<ComputeType<Stored>>(truths[i]);
  }

  // OpenMP vectorizes only reductions of scalar variables.
  const Format format = pass.format;
  double count = 0, magnitudes = 0, squares = 0, max_magnitude = 0, max_error = 0, max_excess = 0, error_squares = 0;
#pragma omp simd reduction(+ : count, magnitudes, squares, error_squares) \
    reduction(max : max_magnitude, max_error, max_excess)
  for (int i = 0; i < tile.size; ++i) {
    const ReferenceSummary element = summarize_element(references[i], truths[i], format);
    count += element.count;
    magnitudes += element.magnitudes;
    squares += element.squares;
    error_squares += element.error_squares;
    max_magnitude = select_max(element.max_magnitude, max_magnitude);
    max_error = select_max(element.max_error, max_error);
    max_excess = select_max(element.max_excess, max_excess);
  }
  if (count == tile.size) return {count, magnitudes, squares, max_magnitude, max_error, max_excess, error_squares};
  ReferenceSummary summary;
  for (int i = 0; i < tile.size; ++i) summary += summarize_element(references[i], truths[i], format);
  return summary;
}

template <typename Stored>
ErrorStatistics compare_typed_tile(const ComparePass& pass, Tiling::Tile tile) {
  using Real = ComputeType<Stored>;
  const Stored* candidates = static_cast<const Stored*>(pass.candidate) + tile.begin;
  const Stored* references = static_cast<const Stored*>(pass.reference) + tile.begin;
  const Real* truths = static_cast<const Real*>(pass.narrow_truth) + tile.begin;
  Bound<Real> bound(pass.format);
  bound.set_row(static_cast<const RowBound<Real>*>(pass.row_bounds)[tile.row]);

  Real max_ratio = 0, max_absolute = 0, squares = 0, max_excess = 0, special_count = 0;
#pragma omp simd reduction(+ : squares, special_count) reduction(max : max_ratio, max_absolute, max_excess)
  for (int i = 0; i < tile.size; ++i) {
    const Real candidate = decode_value(candidates[i]);
    const ElementError<Real> error(candidate, truths[i], bound);
    special_count += is_ordinary(candidate, truths[i], bound.mask_threshold) ? Real{0} : Real{1};
    max_ratio = select_max(error.ratio, max_ratio);
    max_absolute = select_max(error.absolute, max_absolute);
    max_excess = select_max(error.excess, max_excess);
    squares += error.scaled * error.scaled;
  }
  RowErrors<Real> errors{max_ratio, max_absolute, squares, max_excess};
  if (special_count > 0 || pass.flags != nullptr) {
    errors = {};
    for (int i = 0; i < tile.size; ++i) {
      const auto flags = errors.add_element(decode_value(candidates[i]), truths[i], bound,
                                            [&] { return decode_value(references[i]); });
      if (pass.flags != nullptr) pass.flags[tile.begin + i] = flags;
    }
  }
  return errors.make_statistics(bound);
}

KG_CLONE_PER_ISA ReferenceSummary summarize_tile(const SummaryPass& pass, Tiling::Tile tile) {
  return visit_stored_type(pass.dtype,
                           [&]<typename Stored>(Stored) { return summarize_typed_tile<Stored>(pass, tile); });
}

KG_CLONE_PER_ISA ErrorStatistics compare_tile(const ComparePass& pass, Tiling::Tile tile) {
  return visit_stored_type(pass.dtype, [&]<typename Stored>(Stored) { return compare_typed_tile<Stored>(pass, tile); });
}

bool is_worth_parallelizing(const Tiling& tiling) {
  return tiling.row_count * tiling.column_count > max_serial_element_count;
}

}  // namespace

void summarize_on_cpu(const SummaryPass& pass) {
  const std::int64_t tile_count = pass.tiling.get_tile_count();
#pragma omp parallel for if (is_worth_parallelizing(pass.tiling))
  for (std::int64_t i = 0; i < tile_count; ++i) pass.tiles[i] = summarize_tile(pass, pass.tiling.get_tile(i));
}

ErrorStatistics compare_on_cpu(const ComparePass& pass) {
  const std::int64_t tile_count = pass.tiling.get_tile_count();
  ErrorStatistics total;
#pragma omp parallel if (is_worth_parallelizing(pass.tiling))
  {
    ErrorStatistics thread_total;
#pragma omp for nowait
    for (std::int64_t i = 0; i < tile_count; ++i) thread_total += compare_tile(pass, pass.tiling.get_tile(i));
#pragma omp critical
    total += thread_total;
  }
  return total;
}

}  // namespace kg::rule
