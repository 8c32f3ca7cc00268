#pragma once
// The per-element rule for floating-point outputs. The CPU and the GPU compile this one definition.
// C is the kernel's output, R the reference's and T the reference's in float64. docs/gate.md defines the other symbols.

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#ifdef __CUDACC__
#define KG_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define KG_HOST_DEVICE [[gnu::always_inline]] inline
#endif

namespace kg::rule {

/// The properties of an output's dtype that the rule uses.
struct Format {
  double roundoff = 0;         ///< u
  double min_subnormal = 0;    ///< tiny
  double relative_margin = 0;  ///< f, for fast-math intrinsics and sequential sums.
  double max_value = 0;
  double mask_threshold = 0;  ///< Magnitudes from here up are mask fills. Infinite if the output has none.
};

/// The scale and the reference error of one row.
struct RowScale {
  double scale = 0;             ///< s
  double max_error = 0;         ///< The largest |R - T|.
  double max_typical_base = 0;  ///< Caps `RowBound::typical_base` in a row whose RMS is far below s.
};

/// x, the op's conditioning: its maximum and its 90th percentile over the rows.
struct Conditioning {
  double maximum = 0, typical = 0;
};

/// Returns `right` if either operand is NaN.
template <typename Real>
KG_HOST_DEVICE Real select_max(Real left, Real right) {
  return left > right ? left : right;
}

/// The terms of the bound on |C - T| that are constant along a row. Computed once and shared by all kernels.
template <typename Real>
struct alignas(16) RowBound {
  Real base;          ///< At the maximum x.
  Real typical_base;  ///< At the typical x.
  Real local_base;    ///< At x = 0, from this row's reference error alone.
  Real inverse_scale;
};

template <typename Real>
RowBound<Real> compute_row_bound(const Format& format, const RowScale& row, const Conditioning& conditioning) {
  const auto compute_base = [&](double x) {
    return 4 * select_max(row.max_error, x * row.scale) + format.relative_margin * row.scale + format.min_subnormal;
  };
  const auto clamp_to_real = [](double value) {
    return static_cast<Real>(std::fmin(value, std::numeric_limits<Real>::max()));
  };
  return {clamp_to_real(compute_base(conditioning.maximum)),
          clamp_to_real(std::fmin(compute_base(conditioning.typical), row.max_typical_base)),
          clamp_to_real(compute_base(0)), clamp_to_real(1 / row.scale)};
}

/// The bound on |C - T|: `slope * |T| + base`.
template <typename Real>
struct Bound : RowBound<Real> {
  KG_HOST_DEVICE explicit Bound(const Format& format)
      : RowBound<Real>{},
        slope(static_cast<Real>(4 * format.roundoff + format.relative_margin)),
        relative_margin(static_cast<Real>(format.relative_margin)),
        min_subnormal(static_cast<Real>(format.min_subnormal)),
        mask_threshold(static_cast<Real>(format.mask_threshold)),
        max_value(static_cast<Real>(format.max_value)) {}

  KG_HOST_DEVICE void set_row(const RowBound<Real>& row) { static_cast<RowBound<Real>&>(*this) = row; }

  /// The smallest x at which an error that exceeds `slope * |T|` by `excess` is within the bound.
  [[nodiscard]] KG_HOST_DEVICE Real compute_required_conditioning(Real excess) const {
    return excess <= this->local_base ? 0 : ((excess - min_subnormal) * this->inverse_scale - relative_margin) / 4;
  }

  Real slope, relative_margin, min_subnormal, mask_threshold, max_value;
};

KG_HOST_DEVICE double compute_quotient(double dividend, double divisor) { return dividend / divisor; }
KG_HOST_DEVICE float compute_quotient(float dividend, float divisor) {
#ifdef __CUDA_ARCH__
  // Accurate to two ulps. An IEEE division would take longer than loading the operands.
  return __fdividef(dividend, divisor);
#else
  return dividend / divisor;
#endif
}

/// The error of one element.
template <typename Real>
struct ElementError {
  KG_HOST_DEVICE ElementError(Real candidate, Real truth, const Bound<Real>& bound)
      : absolute(std::abs(candidate - truth)),
        excess(absolute - bound.slope * std::abs(truth)),
        ratio(compute_quotient(absolute, bound.slope * std::abs(truth) + bound.base)),
        scaled(absolute * bound.inverse_scale) {}

  Real absolute;  ///< D
  Real excess;    ///< D - slope * |T|
  Real ratio;     ///< D / bound
  Real scaled;    ///< D / s
};

/// Whether neither value is NaN, infinite or a mask fill, so that `ElementError` alone decides.
template <typename Real>
KG_HOST_DEVICE bool is_ordinary(Real candidate, Real truth, Real mask_threshold) {
  return std::abs(candidate) < mask_threshold && std::abs(truth) < mask_threshold;
}

template <typename Real>
KG_HOST_DEVICE bool is_equal_or_both_nan(Real left, Real right) {
  return left == right || (std::isnan(left) && std::isnan(right));
}

enum class ElementClass : std::uint8_t {
  excluded,    ///< Passes, and is not counted in the error statistics.
  mismatched,  ///< Fails regardless of the bound.
  compared,    ///< Compared with the bound like an ordinary element.
};

/// Classifies an element for which `is_ordinary` is false.
template <typename Real>
KG_HOST_DEVICE ElementClass classify_special_element(Real candidate, Real reference, Real truth,
                                                     const Bound<Real>& bound) {
  if (is_equal_or_both_nan(candidate, truth)) return ElementClass::excluded;
  if (std::isfinite(candidate)) {
    if (!std::isfinite(truth)) return ElementClass::mismatched;
    const bool matches_fill = candidate == reference || ElementError<Real>(candidate, truth, bound).excess <= 0;
    return std::abs(candidate) >= bound.mask_threshold && matches_fill ? ElementClass::excluded
                                                                       : ElementClass::compared;
  }
  const bool may_overflow = candidate * truth > 0 && std::abs(truth) >= bound.max_value * (1 - bound.slope);
  return is_equal_or_both_nan(candidate, reference) || may_overflow ? ElementClass::excluded : ElementClass::mismatched;
}

// Per-element flags, computed only when a failure is analyzed or checked for near-ties.
inline constexpr std::uint8_t suspect_flag = 1;  ///< Exceeds the bound at the typical x.
inline constexpr std::uint8_t failed_flag = 2;   ///< Exceeds the bound at the maximum x, or is mismatched.

/// A kernel's errors over any set of elements.
struct ErrorStatistics {
  double max_ratio = 0;     ///< Of D / bound.
  double max_absolute = 0;  ///< Of D.
  double squares = 0;       ///< The sum of (D / s)^2.
  double required_conditioning = 0;
  bool has_suspect = false, has_mismatch = false;

  KG_HOST_DEVICE void operator+=(const ErrorStatistics& other) {
    max_ratio = select_max(max_ratio, other.max_ratio);
    max_absolute = select_max(max_absolute, other.max_absolute);
    squares += other.squares;
    required_conditioning = select_max(required_conditioning, other.required_conditioning);
    has_suspect = has_suspect || other.has_suspect;
    has_mismatch = has_mismatch || other.has_mismatch;
  }
};

/// Accumulates errors within one row, in the narrow type that the inner loop keeps in registers.
template <typename Real>
struct RowErrors {
  Real max_ratio = 0, max_absolute = 0, squares = 0, max_excess = 0;
  bool has_mismatch = false;

  KG_HOST_DEVICE void add_error(const ElementError<Real>& error) {
    max_ratio = select_max(error.ratio, max_ratio);
    max_absolute = select_max(error.absolute, max_absolute);
    max_excess = select_max(error.excess, max_excess);
    squares += error.scaled * error.scaled;
  }

  /// Adds any element and returns its flags. Calls `load_reference` only if the element is not ordinary.
  template <typename ReferenceLoader>
  KG_HOST_DEVICE std::uint8_t add_element(Real candidate, Real truth, const Bound<Real>& bound,
                                          ReferenceLoader load_reference) {
    if (!is_ordinary(candidate, truth, bound.mask_threshold)) {
      const ElementClass element_class = classify_special_element<Real>(candidate, load_reference(), truth, bound);
      if (element_class == ElementClass::excluded) return 0;
      if (element_class == ElementClass::mismatched) {
        has_mismatch = true;
        return suspect_flag | failed_flag;
      }
    }
    const ElementError<Real> error(candidate, truth, bound);
    add_error(error);
    return (error.excess > bound.typical_base ? suspect_flag : 0) | (error.excess > bound.base ? failed_flag : 0);
  }

  [[nodiscard]] KG_HOST_DEVICE ErrorStatistics make_statistics(const Bound<Real>& bound) const {
    return {max_ratio,
            max_absolute,
            squares,
            bound.compute_required_conditioning(max_excess),
            has_mismatch || max_excess > bound.typical_base,
            has_mismatch};
  }
};

/// Sums and maxima of R and T, from which the scales are computed. All but the last two cover ordinary elements only.
struct ReferenceSummary {
  double count = 0;
  double magnitudes = 0, squares = 0, max_magnitude = 0;  ///< Of |T|.
  double max_error = 0;                                   ///< Of E.
  double max_excess = 0;                                  ///< Of E - u * |T| - tiny.
  double error_squares = 0;
  double max_fill = 0, max_inverse_fill = 0;  ///< Of |R| and 1 / |R|, over finite values above the mask threshold.

  KG_HOST_DEVICE void operator+=(const ReferenceSummary& other) {
    count += other.count;
    magnitudes += other.magnitudes;
    squares += other.squares;
    max_magnitude = select_max(max_magnitude, other.max_magnitude);
    max_error = select_max(max_error, other.max_error);
    max_excess = select_max(max_excess, other.max_excess);
    error_squares += other.error_squares;
    max_fill = select_max(max_fill, other.max_fill);
    max_inverse_fill = select_max(max_inverse_fill, other.max_inverse_fill);
  }
};

KG_HOST_DEVICE ReferenceSummary summarize_element(double reference, double truth, const Format& format) {
  const bool is_counted = is_ordinary(reference, truth, format.mask_threshold);
  const bool is_fill = std::abs(reference) >= format.mask_threshold && std::abs(reference) <= format.max_value;
  const double magnitude = is_counted ? std::abs(truth) : 0;
  const double error = is_counted ? std::abs(reference - truth) : 0;
  return {is_counted ? 1.0 : 0.0,
          magnitude,
          magnitude * magnitude,
          magnitude,
          error,
          error - format.roundoff * magnitude - format.min_subnormal,
          error * error,
          is_fill ? std::abs(reference) : 0,
          is_fill ? 1 / std::abs(reference) : 0};
}

/// Returns `reference` if only `truth` is NaN or infinite, so that the element is still compared. Otherwise `truth`.
KG_HOST_DEVICE double select_truth(double reference, double truth) {
  return std::abs(truth) < INFINITY || !(std::abs(reference) < INFINITY) ? truth : reference;
}

// 16-bit values are decoded with integer operations, which vectorize and need neither torch's nor CUDA's headers.
struct Half {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

KG_HOST_DEVICE float reinterpret_as_float(std::uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(bits);
#else
  return std::bit_cast<float>(bits);
#endif
}

KG_HOST_DEVICE double decode_value(double value) { return value; }
KG_HOST_DEVICE float decode_value(float value) { return value; }
KG_HOST_DEVICE float decode_value(BFloat16 value) {
  return reinterpret_as_float(static_cast<std::uint32_t>(value.bits) << 16U);
}
KG_HOST_DEVICE float decode_value(Half value) {
  const std::uint32_t unsigned_bits = value.bits & 0x7fffU;
  const float normal =
      reinterpret_as_float((unsigned_bits << 13U) + (unsigned_bits >= 0x7c00U ? 224U << 23U : 112U << 23U));
  const float magnitude =
      unsigned_bits < 0x400U ? static_cast<float>(static_cast<int>(unsigned_bits)) * 0x1p-24F : normal;
  return value.bits >= 0x8000U ? -magnitude : magnitude;
}

/// The type in which values stored as `Stored` are compared: double for float64, and float otherwise.
template <typename Stored>
using ComputeType = decltype(decode_value(Stored{}));

}  // namespace kg::rule
