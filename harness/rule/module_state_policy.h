#pragma once
// Decides which changes of the reference's parameters and buffers a kernel must follow.

namespace kg::rule {

/// What a kernel holds of one group of the reference's tensors.
struct StateEvidence {
  /// It shares or has a copy of each tensor of the group, and both modules are in training mode.
  bool trains_group = false;
  /// It has other tensors, or it matches the reference without holding one of its weights, so it may have packed them.
  bool has_packed_weights = false;
};

/// For tensors whose elements differ. The declared trials show that the kernel uses these in some form.
[[nodiscard]] constexpr bool must_follow_trained_weights(const StateEvidence& evidence) {
  return evidence.trains_group;
}

/// For tensors that are still at a uniform initial value, with which the declared trials pass a kernel that omits them.
[[nodiscard]] constexpr bool must_follow_initial_weights(const StateEvidence& evidence) {
  return evidence.trains_group || !evidence.has_packed_weights;
}

}  // namespace kg::rule
