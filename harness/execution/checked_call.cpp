#include "harness/execution/checked_call.h"

#include "harness/device/allocation_tracker.h"
#include "harness/device/bit_checks.h"
#include "harness/device/device.h"
#include "harness/device/stream_guard.h"
#include "harness/device/tensor_properties.h"
#include "harness/execution/module_state.h"
#include "profilers/cuda/stream_hold.h"

#include <array>
#include <deque>
#include <format>

namespace kg {
namespace {

// As floats of any width, these bytes are NaN, a large positive and a large negative value. One value is not enough,
// because a maximum or a minimum can ignore it.
constexpr std::array<std::uint8_t, 3> poison_bytes{0xFF, 0x7B, 0xFB};

/// A batch of bit checks, each with the error to report if it fails.
class MemoryChecks {
 public:
  void add_guard_checks(const GuardedBuffer& buffer, const std::string& name, std::uint8_t byte) {
    const at::Tensor& memory = buffer.get_memory();
    const std::size_t end_offset = buffer.get_front_guard_bytes() + buffer.get_layout().get_extent_bytes();
    checks_.add_fill_check(memory, 0, buffer.get_front_guard_bytes(), byte);
    errors_.emplace_back("out_of_bounds_write", "wrote before the start of " + name, name);
    add_padding_check(memory, end_offset, memory.nbytes() - end_offset, name, byte);
  }

  void add_padding_check(const at::Tensor& tensor, std::size_t offset, std::size_t byte_count, const std::string& name,
                         std::uint8_t byte) {
    checks_.add_fill_check(tensor, offset, byte_count, byte);
    errors_.emplace_back("out_of_bounds_write", "wrote past the end of " + name, name);
  }

  void add_equality_check(const at::Tensor& tensor, const at::Tensor& expected, WrongResult error) {
    checks_.add_equality_check(tensor, expected);
    errors_.push_back(std::move(error));
  }

  [[nodiscard]] std::vector<WrongResult> find_errors() const {
    std::vector<WrongResult> errors;
    const std::vector<bool> has_passed = checks_.run_checks();
    for (std::size_t i = 0; i < has_passed.size(); ++i) {
      if (!has_passed[i]) errors.push_back(errors_[i]);
    }
    return errors;
  }

 private:
  BitChecks checks_;
  std::vector<WrongResult> errors_;
};

bool has_strided_storage(const at::Tensor& tensor) {
  return tensor.defined() && tensor.layout() == at::kStrided && tensor.has_storage() && !tensor.is_meta() &&
         !has_python_dispatch(tensor);
}

/// Poisons the start of each input, and enqueues a kernel that restores it late. A dependent launch that does not wait
/// for the previous kernel then reads poison.
void enqueue_slow_producer(const BufferSlot& slot, const TrialInputs& inputs) {
  constexpr std::int64_t max_byte_count = 4096;
  std::vector<DelayedCopy> copies;
  for (std::size_t i = 0; i < inputs.arguments.size() && copies.size() < max_delayed_copy_count; ++i) {
    const InputTensor& input = inputs.arguments[i];
    if (input.is_constant || !input.values.is_cuda() || input.values.numel() == 0) continue;
    const at::Tensor head = view_as_bytes(slot.get_inputs()[i].get_tensor()).slice(0, 0, max_byte_count);
    head.fill_(poison_bytes[1]);
    copies.push_back({head.data_ptr(), input.values.const_data_ptr(), head.nbytes()});
  }
  launch_slow_producer(get_current_stream(cuda), copies, std::chrono::microseconds(50));
}

/// Runs the call, and returns copies of its results as they are when the stream reaches the end of the call.
Tensors run_in_stream_order(BufferSlot& slot, Frame& frame, const TrialInputs& inputs) {
  const Device device = frame.workload->device;
  const StreamGuard stream(device, StreamKind::non_blocking);
  // While the stream is held, work on another stream that does not wait for it reads poison. Work that the stream
  // does not wait for is incomplete when the results are copied: holding the default stream delays all blocking
  // streams.
  std::optional<StreamHold> default_stream_hold;
  std::optional<StreamHold> hold;
  if (device == cuda) {
    // The first launch of a kernel loads it, which would wait for the holds to expire.
    launch_slow_producer(get_current_stream(cuda), {}, {});
    default_stream_hold.emplace(nullptr, std::chrono::milliseconds(4), 1);
    hold.emplace(get_current_stream(cuda), std::chrono::milliseconds(2));
  }
  slot.load_inputs(inputs);
  frame.run_setup();
  if (device == cuda) enqueue_slow_producer(slot, inputs);
  frame.run_kernel();
  Tensors copies = collect_results(frame);
  for (at::Tensor& copy : copies) {
    if (has_strided_storage(copy)) copy = copy.clone();
  }
  hold.reset();
  stream.synchronize_stream();
  default_stream_hold.reset();
  synchronize_device(device);
  return copies;
}

/// Runs the call with new allocations poisoned. Adds checks of the padding and the readiness of its results.
Tensors run_with_poisoned_allocations(BufferSlot& slot, Frame& frame, const TrialInputs& inputs,
                                      const CallOptions& options, std::uint8_t poison, MemoryChecks& checks) {
  const AllocationTracker tracker(frame.workload->device, poison);
  Tensors stream_ordered_results;
  if (options.checks_stream_order) {
    stream_ordered_results = run_in_stream_order(slot, frame, inputs);
  } else {
    frame.run_setup();
    frame.run_kernel();
  }
  synchronize_device(frame.workload->device);
  Tensors results = collect_results(frame);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!has_strided_storage(results[i])) continue;
    const std::string name = i < options.result_names.size() ? options.result_names[i] : "an output";
    if (const auto block = tracker.find_block(results[i].storage().data())) {
      checks.add_padding_check(results[i], block->bytes, block->slack, name, poison);
    }
    if (stream_ordered_results.empty()) continue;
    const std::string message = name + " was not ready when the call's stream ended: another stream or thread wrote it";
    checks.add_equality_check(results[i], stream_ordered_results[i], WrongResult("not_ready", message, name));
  }
  return results;
}

}  // namespace

void CheckedCaller::require_unchanged_globals(const KernelDef& kernel) const {
  std::string changes = torch_state_->undo_changes();
  const std::string front_end_changes = kernel.restore_globals ? kernel.restore_globals() : "";
  if (!front_end_changes.empty()) changes += (changes.empty() ? "" : ", ") + front_end_changes;
  if (!changes.empty()) throw WrongResult("global_state", "changed global state: " + changes);
}

BufferSlot& CheckedCaller::acquire_slot(const KernelDef& kernel, const Case& workload, const TrialInputs& inputs,
                                        const CallOptions& options) {
  // Existing output buffers stay, so that kernels of both calling conventions share the slot.
  const bool has_outputs = kernel.writes_outputs || (slot_ && !slot_->get_outputs().empty());
  const std::vector<TensorLayout> output_layouts = has_outputs ? options.output_layouts : std::vector<TensorLayout>();
  if (!slot_ || !slot_->matches_layouts(inputs, output_layouts)) {
    slot_.emplace(inputs, output_layouts, workload.get_torch_device());
  }
  return *slot_;
}

CallResult CheckedCaller::call_kernel(const KernelDef& kernel, const Case& workload, const TrialInputs& inputs,
                                      const ModuleStateCopies& state_copies, const CallOptions& options) {
  BufferSlot& slot = acquire_slot(kernel, workload, inputs, options);
  // The two bytes differ, so that a value copied from beyond an input is distinguishable from an unwritten one.
  const std::uint8_t poison = poison_bytes.at(options.call_index % poison_bytes.size());
  const std::uint8_t input_guard =
      options.has_zeroed_guards ? 0 : poison_bytes.at((options.call_index + 1) % poison_bytes.size());
  // With `checks_stream_order`, this load only binds the arguments: the values are loaded again behind the hold.
  if (options.checks_stream_order) slot.load_inputs(inputs);
  for (const GuardedBuffer& input : slot.get_inputs()) input.fill_bytes(input_guard);
  for (const GuardedBuffer& output : slot.get_outputs()) output.fill_bytes(poison);
  if (!options.checks_stream_order) slot.load_inputs(inputs);
  synchronize_device(workload.device);

  Frame frame = slot.make_frame(kernel, workload);
  std::deque<GuardedBuffer> workspaces;
  frame.allocate_workspace = [&](std::size_t byte_count) {
    const auto layout = TensorLayout::make_dense({static_cast<std::int64_t>(byte_count)}, at::kByte);
    workspaces.emplace_back(layout, workload.get_torch_device()).fill_bytes(poison);
    return workspaces.back().get_tensor();
  };

  MemoryChecks checks;
  CallResult result{.poison = poison};
  try {
    const ModuleStateOverride module_state(inputs.state_updates, state_copies);
    result.tensors = run_with_poisoned_allocations(slot, frame, inputs, options, poison, checks);
    module_state.copy_aliased_results(result.tensors);
  } catch (...) {
    torch_state_->undo_changes();
    if (kernel.restore_globals) kernel.restore_globals();
    throw;
  }
  require_unchanged_globals(kernel);
  result.output_structure = get_output_structure(kernel);

  for (const GuardedBuffer& workspace : workspaces) checks.add_guard_checks(workspace, "its workspace", poison);
  for (std::size_t i = 0; i < slot.get_outputs().size(); ++i) {
    checks.add_guard_checks(slot.get_outputs()[i], options.result_names.at(i), poison);
  }
  for (std::size_t i = 0; i < inputs.arguments.size(); ++i) {
    const InputTensor& input = inputs.arguments[i];
    const GuardedBuffer& buffer = slot.get_inputs()[i];
    checks.add_guard_checks(buffer, input.name, input_guard);
    if (may_modify_input(kernel, input) || (input.is_output_gradient && options.may_modify_output_gradients)) continue;
    const auto message = std::format("overwrote its input {}, which it does not declare as clobbered", input.name);
    checks.add_equality_check(view_as_bytes(buffer.get_tensor()), view_as_bytes(input.values),
                              WrongResult("input_overwritten", message, input.name));
  }
  for (const WrongResult& error : checks.find_errors()) {
    if (error.kind != "input_overwritten" || !options.may_modify_inputs) throw WrongResult(error);
    result.modified_inputs.push_back(error.tensor);
  }
  if (!kernel.writes_outputs) check_output_memory(kernel, inputs, options, result);
  return result;
}

void CheckedCaller::check_output_memory(const KernelDef& kernel, const TrialInputs& inputs, const CallOptions& options,
                                        CallResult& result) {
  Tensors own_outputs = result.tensors;
  for (std::size_t output_index = 0; output_index < own_outputs.size(); ++output_index) {
    at::Tensor& output = own_outputs[output_index];
    if (!has_strided_storage(output) || output.is_nested() || output._is_zerotensor()) output.reset();
    for (std::size_t i = 0; i < inputs.arguments.size(); ++i) {
      if (!is_overlapping(output, slot_.value().get_inputs()[i].get_memory())) continue;
      output.reset();
      // Autograd copies a gradient that it does not own before it accumulates into it.
      const InputTensor& input = inputs.arguments[i];
      if (may_modify_input(kernel, input) || input.is_output_gradient) continue;
      if (!std::ranges::contains(options.unaliased_outputs, output_index)) continue;
      const std::string& name = options.result_names.at(output_index);
      throw WrongResult("aliased_input",
                        std::format("{} is a view of the input {}, but the reference returns a copy", name, input.name),
                        name);
    }
  }
  if (options.holds_outputs) {
    held_results_.insert_or_assign(&kernel, HeldResults(std::move(own_outputs)));
  } else if (const auto held = held_results_.find(&kernel); held != held_results_.end()) {
    result.overwritten_output = held->second.find_overwritten_output(own_outputs);
    if (result.overwritten_output) held_results_.erase(held);
  }
}

void CheckedCaller::release_buffers() {
  slot_.reset();
  held_results_.clear();
}

void CheckedCaller::abandon_buffers() {
  // GPU work has been synchronized, so only host threads can still write.
  constexpr std::size_t max_retained_count = 2;
  static auto* retained_outputs = new std::deque<std::vector<GuardedBuffer>>;
  if (slot_ && !slot_->get_outputs().empty() && slot_->get_outputs().front().get_tensor().is_cpu()) {
    retained_outputs->push_back(slot_->get_outputs());
    if (retained_outputs->size() > max_retained_count) retained_outputs->pop_front();
  }
  slot_.reset();
}

CallResult call_without_guards(const KernelDef& kernel, const Case& workload, const TrialInputs& inputs,
                               const ModuleStateCopies& state_copies, const CallOptions& options) {
  // One cudaMalloc for each tensor, including those that the kernel allocates.
  disable_caching_allocator();
  BufferSlot slot(inputs, kernel.writes_outputs ? options.output_layouts : std::vector<TensorLayout>(),
                  workload.get_torch_device(), /*has_guards=*/false);
  slot.load_inputs(inputs);
  const ModuleStateOverride module_state(inputs.state_updates, state_copies);
  Frame frame = slot.make_frame(kernel, workload);
  frame.run_setup();
  frame.run_kernel();
  synchronize_device(workload.device);
  return {.tensors = collect_results(frame), .output_structure = get_output_structure(kernel)};
}

}  // namespace kg
