#include "harness/execution/buffer_slot.h"

#include <ATen/ops/empty.h>

#include <algorithm>

namespace kg {
namespace {

at::Tensor allocate_bytes(std::size_t byte_count, at::Device device) {
  return at::empty({static_cast<std::int64_t>(byte_count)}, at::TensorOptions(device).dtype(at::kByte));
}

}  // namespace

GuardedBuffer::GuardedBuffer(const TensorLayout& layout, at::Device device, bool has_guards) : layout_(layout) {
  // Larger than the largest tile that a kernel without a bounds check is likely to write.
  const std::size_t guard_bytes = has_guards ? 32768 : 0;
  front_guard_bytes_ = guard_bytes + layout.misalignment;
  memory_ = allocate_bytes(front_guard_bytes_ + layout.get_extent_bytes() + guard_bytes, device);
  tensor_ = make_tensor_view(memory_, guard_bytes, layout);
}

void GuardedBuffer::fill_bytes(std::uint8_t byte) const { memory_.fill_(byte); }

void GuardedBuffer::load_values(const at::Tensor& values) const {
  const at::Tensor bytes = view_as_bytes(values);
  memory_.narrow(0, static_cast<std::int64_t>(front_guard_bytes_), bytes.numel()).copy_(bytes);
}

BufferSlot::BufferSlot(const TrialInputs& inputs, const std::vector<TensorLayout>& output_layouts,
                       at::Device output_device, bool has_guards) {
  for (const InputTensor& input : inputs.arguments) {
    inputs_.emplace_back(TensorLayout::from_tensor(input.values), input.values.device(), has_guards);
  }
  for (const TensorLayout& layout : output_layouts) outputs_.emplace_back(layout, output_device, has_guards);
  bind_arguments(inputs);
}

void BufferSlot::bind_arguments(const TrialInputs& inputs) {
  arguments_ = inputs.arguments;
  argument_spec_ = inputs.argument_spec;
  for (std::size_t i = 0; i < inputs_.size(); ++i) arguments_[i].values = inputs_[i].get_tensor();
}

bool BufferSlot::matches_layouts(const TrialInputs& inputs, const std::vector<TensorLayout>& output_layouts) const {
  return std::ranges::equal(inputs_, get_argument_layouts(inputs), {}, &GuardedBuffer::get_layout) &&
         std::ranges::equal(outputs_, output_layouts, {}, &GuardedBuffer::get_layout);
}

void BufferSlot::load_inputs(const TrialInputs& inputs) {
  bind_arguments(inputs);
  for (std::size_t i = 0; i < inputs_.size(); ++i) inputs_[i].load_values(inputs.arguments[i].values);
}

Frame BufferSlot::make_frame(const KernelDef& kernel, const Case& workload) const {
  Frame frame{.workload = &workload, .kernel = &kernel, .inputs = arguments_, .argument_spec = argument_spec_};
  // Aliases, so that a kernel that reshapes its arguments in place does not reshape the slot.
  for (InputTensor& input : frame.inputs) input.values = input.values.detach();
  if (kernel.writes_outputs) {
    for (const GuardedBuffer& output : outputs_) frame.outputs.push_back(output.get_tensor().detach());
  }
  frame.allocate_workspace = [device = workload.get_torch_device()](std::size_t byte_count) {
    return allocate_bytes(byte_count, device);
  };
  return frame;
}

bool may_modify_input(const KernelDef& kernel, const InputTensor& input) {
  return input.is_in_place || std::ranges::contains(kernel.clobbers, input.name);
}

std::vector<at::Tensor> collect_results(const Frame& frame) {
  std::vector<at::Tensor> results = frame.outputs;
  for (const InputTensor& input : frame.inputs) {
    if (input.is_in_place) results.push_back(input.values);
  }
  for (at::Tensor& result : results) {
    if (result.defined() && result.requires_grad()) result = result.detach();
  }
  return results;
}

std::string get_output_structure(const KernelDef& kernel) {
  return kernel.describe_outputs ? kernel.describe_outputs() : std::string();
}

}  // namespace kg
