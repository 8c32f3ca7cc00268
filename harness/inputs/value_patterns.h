#pragma once
// Values that real models produce, written to some rows or channels of one input.

#include "harness/inputs/variation.h"

#include <span>

namespace kg {

enum class PatternAxis : std::uint8_t { rows, channels };

struct ValuePattern {
  PatternAxis axis = PatternAxis::rows;
  /// The patterns that can apply to one axis of one input have different slots, so one trial can hold them all.
  std::int64_t slot = 0;
  bool (*is_applicable)(const InputTraits& input) = nullptr;
  void (*write_values)(const at::Tensor& slice, const InputTraits& input) = nullptr;
};

extern const ValuePattern zero_rows, flat_rows, raised_rows, lowered_rows, peaked_rows, masked_prefixes,
    masked_suffixes;
extern const ValuePattern low_end_rows, high_end_rows, peaked_probabilities, flat_probabilities;
extern const ValuePattern outlier_channel, offset_channel, zero_channel, low_end_channel, high_end_channel;

struct IndexRange {
  std::int64_t begin = 0, end = 0;
};

/// The rows or channels of `tensor` that `pattern` modifies. They are at the end, where kernels have their edge cases.
[[nodiscard]] IndexRange get_pattern_range(const ValuePattern& pattern, const at::Tensor& tensor,
                                           const InputTraits& input);

/// Whether `tensor` has enough rows or channels to hold all patterns at once.
[[nodiscard]] bool has_room_for_patterns(PatternAxis axis, const at::Tensor& tensor, const InputTraits& input);

/// Applies those of `patterns` that suit the input of `variation`. Returns false if none does.
bool apply_patterns(std::span<const ValuePattern* const> patterns, TrialInputs& inputs, const Variation& variation);

}  // namespace kg
