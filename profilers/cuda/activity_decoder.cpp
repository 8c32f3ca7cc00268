#include "profilers/cuda/activity_decoder.h"

#include <dlfcn.h>

#include <algorithm>
#include <format>

// Records are read as the structs of CUPTI 13.0. Later releases only append fields to them.

namespace kg {
namespace {

template <typename Record>
Activity decode_device_work(const Record& record, ActivityKind kind, std::string_view name) {
  return {.start = record.start,
          .end = record.end,
          .graph_node = record.graphNodeId,
          .name = intern_name(name),
          .correlation = record.correlationId,
          .lane = record.streamId,
          .device = record.deviceId,
          .context = record.contextId,
          .graph = record.graphId,
          .kind = kind};
}

Activity decode_kernel(const CUpti_ActivityKernel10& record) {
  Activity kernel =
      decode_device_work(record, ActivityKind::kernel, record.name != nullptr ? record.name : "unnamed kernel");
  kernel.grid = {record.gridX, record.gridY, record.gridZ};
  kernel.block = {record.blockX, record.blockY, record.blockZ};
  kernel.shared_bytes = record.staticSharedMemory + record.dynamicSharedMemory;
  kernel.local_bytes = record.localMemoryPerThread;
  kernel.registers = record.registersPerThread;
  return kernel;
}

// In the order of CUPTI's enumerations. Trace viewers depend on these spellings.
constexpr std::array memory_kinds{"Unknown", "Pageable", "Pinned",        "Device",
                                  "Array",   "Managed",  "Device Static", "Managed Static"};
constexpr std::array copy_kinds{"Unknown", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA",
                                "AtoD",    "DtoA", "DtoD", "HtoH", "PtoP"};

const char* get_kind_name(std::span<const char* const> names, std::size_t kind) {
  return names[kind < names.size() ? kind : 0];
}

Activity decode_memcpy(const CUpti_ActivityMemcpy6& record) {
  const std::string name =
      std::format("Memcpy {} ({} -> {})", get_kind_name(copy_kinds, record.copyKind),
                  get_kind_name(memory_kinds, record.srcKind), get_kind_name(memory_kinds, record.dstKind));
  Activity copy = decode_device_work(record, ActivityKind::memcpy, name);
  copy.bytes = record.bytes;
  if (record.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH || record.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_ATOH) {
    copy.role = ActivityRole::waits;
  }
  return copy;
}

Activity decode_memset(const CUpti_ActivityMemset4& record) {
  const std::string name = std::format("Memset ({})", get_kind_name(memory_kinds, record.memoryKind));
  Activity fill = decode_device_work(record, ActivityKind::memset, name);
  fill.bytes = record.bytes;
  return fill;
}

}  // namespace

CuptiRecordApi load_cupti_record_api() {
  return {.get_next_record = cuptiActivityGetNextRecord,
          .get_callback_name = cuptiGetCallbackName,
          .get_struct_size = reinterpret_cast<decltype(CuptiRecordApi::get_struct_size)>(
              dlsym(RTLD_DEFAULT, "cuptiActivityGetStructSize"))};
}

ActivityDecoder::ActivityDecoder(const CuptiRecordApi& api)
    : api_(api),
      record_sizes_{{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, sizeof(CUpti_ActivityKernel10)},
                    {CUPTI_ACTIVITY_KIND_MEMCPY, sizeof(CUpti_ActivityMemcpy6)},
                    {CUPTI_ACTIVITY_KIND_MEMSET, sizeof(CUpti_ActivityMemset4)},
                    {CUPTI_ACTIVITY_KIND_RUNTIME, sizeof(CUpti_ActivityAPI)},
                    {CUPTI_ACTIVITY_KIND_DRIVER, sizeof(CUpti_ActivityAPI)}} {
  if (api_.get_struct_size == nullptr) return;
  constexpr std::uint32_t loaded_version = 0;
  for (auto& [kind, size] : record_sizes_) {
    std::size_t loaded_size = 0;
    if (api_.get_struct_size(kind, loaded_version, &loaded_size) == CUPTI_SUCCESS) size = std::max(size, loaded_size);
  }
}

ActivityDecoder::ApiFunction ActivityDecoder::classify_function(CUpti_CallbackDomain domain,
                                                                CUpti_CallbackId id) const {
  const char* versioned_name = nullptr;
  if (api_.get_callback_name(domain, id, &versioned_name) != CUPTI_SUCCESS || versioned_name == nullptr) {
    return {.name = intern_name("CUDA API call")};
  }
  // Reduces a name such as "__cudaLaunchKernel_ptsz_v13000" to "cudaLaunchKernel".
  std::string_view name = versioned_name;
  while (name.starts_with('_')) name.remove_prefix(1);
  name = name.substr(0, name.find('_'));

  ApiFunction function{.name = intern_name(name)};
  if (name.contains("LaunchKernel") || name.contains("LaunchCooperativeKernel")) {
    function.role = ActivityRole::launches_kernel;
  } else if (name.contains("GraphLaunch")) {
    function.role = ActivityRole::launches_graph;
  } else if (name.contains("BeginCapture")) {
    function.role = ActivityRole::begins_capture;
  } else if (name.ends_with("Synchronize") || name == "cudaFree" || name == "cuMemFree") {
    function.role = ActivityRole::waits;
  } else {
    function.is_traced = std::ranges::any_of(std::array{"Launch", "Memcpy", "Memset", "Malloc", "WaitEvent"},
                                             [&](const char* part) { return name.contains(part); });
  }
  return function;
}

void ActivityDecoder::add_api_call(const CUpti_ActivityAPI& record, Activities& activities) {
  const bool is_runtime = record.kind == CUPTI_ACTIVITY_KIND_RUNTIME;
  const CUpti_CallbackId id = record.cbid;
  const auto [entry, is_new] = (is_runtime ? runtime_functions_ : driver_functions_).try_emplace(id);
  if (is_new) {
    entry->second = classify_function(is_runtime ? CUPTI_CB_DOMAIN_RUNTIME_API : CUPTI_CB_DOMAIN_DRIVER_API, id);
  }
  const ApiFunction& function = entry->second;
  if (!function.is_traced) return;
  // A call that is still in progress on another thread has no end time.
  activities.push_back({.start = record.start,
                        .end = record.end > record.start ? record.end : record.start,
                        .name = function.name,
                        .correlation = record.correlationId,
                        .lane = record.threadId,
                        .kind = is_runtime ? ActivityKind::runtime_api : ActivityKind::driver_api,
                        .role = record.returnValue == 0 ? function.role : ActivityRole::none});
}

void ActivityDecoder::add_record(const CUpti_Activity& record, Activities& activities) {
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return activities.push_back(decode_kernel(reinterpret_cast<const CUpti_ActivityKernel10&>(record)));
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return activities.push_back(decode_memcpy(reinterpret_cast<const CUpti_ActivityMemcpy6&>(record)));
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return activities.push_back(decode_memset(reinterpret_cast<const CUpti_ActivityMemset4&>(record)));
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER:
      return add_api_call(reinterpret_cast<const CUpti_ActivityAPI&>(record), activities);
    default:
      return;  // Another CUPTI client in this process enabled this kind.
  }
}

bool ActivityDecoder::decode_buffer(std::span<std::uint8_t> buffer, Activities& activities) {
  if (buffer.empty()) return true;
  CUpti_Activity* record = nullptr;
  CUptiResult status = CUPTI_SUCCESS;
  std::size_t decoded_bytes = 0;
  while ((status = api_.get_next_record(buffer.data(), buffer.size(), &record)) == CUPTI_SUCCESS) {
    add_record(*record, activities);
    const auto size = record_sizes_.find(CUpti_ActivityKind{record->kind});
    const std::size_t offset = reinterpret_cast<std::uint8_t*>(record) - buffer.data();
    decoded_bytes = size == record_sizes_.end() ? buffer.size() : offset + size->second;
  }
  // CUPTI returns the same status for a truncated record as for the end of the buffer, so the remaining bytes decide.
  // A remainder below the smallest record size is accepted: CUPTI 13.1 has longer kernel records than 13.0, and cannot
  // report their size.
  return status == CUPTI_ERROR_MAX_LIMIT_REACHED && decoded_bytes + sizeof(CUpti_ActivityAPI) > buffer.size();
}

}  // namespace kg
