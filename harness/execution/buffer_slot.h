#pragma once

#include "harness/inputs/tensor_layout.h"

namespace kg {

/// A tensor that the harness owns, between two guard regions.
class GuardedBuffer {
 public:
  /// Without `has_guards`, the allocation has the exact size of the tensor.
  GuardedBuffer(const TensorLayout& layout, at::Device device, bool has_guards = true);

  [[nodiscard]] const at::Tensor& get_tensor() const { return tensor_; }
  [[nodiscard]] const TensorLayout& get_layout() const { return layout_; }
  /// The guards and the tensor, as uint8. Writes to it do not increment the tensor's version counter.
  [[nodiscard]] const at::Tensor& get_memory() const { return memory_; }
  [[nodiscard]] std::size_t get_front_guard_bytes() const { return front_guard_bytes_; }

  /// Fills the guards and the tensor.
  void fill_bytes(std::uint8_t byte) const;
  /// Does not increment the version counter, so a kernel that keys a cache on it returns stale results and fails.
  void load_values(const at::Tensor& values) const;

 private:
  TensorLayout layout_;
  std::size_t front_guard_bytes_ = 0;
  at::Tensor memory_, tensor_;
};

/// One copy of the arguments and outputs of a case. Kernels receive only slots, never the tensors of a trial.
class BufferSlot {
 public:
  /// Allocates buffers with the layouts of `inputs`, and does not load the values. `output_layouts` may be empty if
  /// every kernel returns its outputs.
  BufferSlot(const TrialInputs& inputs, const std::vector<TensorLayout>& output_layouts, at::Device output_device,
             bool has_guards = true);

  [[nodiscard]] bool matches_layouts(const TrialInputs& inputs, const std::vector<TensorLayout>& output_layouts) const;
  void load_inputs(const TrialInputs& inputs);

  /// Returns a frame on the tensors of this slot. Its `run_setup` must run again after other values are loaded.
  [[nodiscard]] Frame make_frame(const KernelDef& kernel, const Case& workload) const;

  [[nodiscard]] const std::vector<GuardedBuffer>& get_inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<GuardedBuffer>& get_outputs() const { return outputs_; }

 private:
  /// Copies the names, flags and argument spec of `inputs`, with the tensors of this slot.
  void bind_arguments(const TrialInputs& inputs);

  std::vector<GuardedBuffer> inputs_, outputs_;
  std::vector<InputTensor> arguments_;
  ArgumentSpec argument_spec_;
};

/// Returns true if the op updates `input` in place or `kernel` declares it as clobbered.
[[nodiscard]] bool may_modify_input(const KernelDef& kernel, const InputTensor& input);

/// Returns the outputs of a finished call, then the inputs that the op updates in place.
[[nodiscard]] std::vector<at::Tensor> collect_results(const Frame& frame);

/// Returns the nesting of the outputs of the last call of `kernel`, or "" if its front end does not report one.
[[nodiscard]] std::string get_output_structure(const KernelDef& kernel);

}  // namespace kg
