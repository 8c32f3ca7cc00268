#pragma once

#include "profilers/trace/activity.h"

#include <cupti.h>

#include <map>
#include <span>
#include <unordered_map>

namespace kg {

/// The CUPTI functions that the decoder calls. Tests replace them, since from CUPTI 13.2 every function crashes on a
/// machine without a driver.
struct CuptiRecordApi {
  decltype(&cuptiActivityGetNextRecord) get_next_record;
  decltype(&cuptiGetCallbackName) get_callback_name;
  /// cuptiActivityGetStructSize. Null before CUPTI 13.2.
  CUptiResult (*get_struct_size)(CUpti_ActivityKind kind, std::uint32_t version, std::size_t* size);
};

/// The functions of the loaded CUPTI library, which may be newer than the headers.
[[nodiscard]] CuptiRecordApi load_cupti_record_api();

/// Converts CUPTI's activity buffers to Activity records. Not thread-safe.
class ActivityDecoder {
 public:
  explicit ActivityDecoder(const CuptiRecordApi& api);

  /// Appends the kernels, copies and memsets in `buffer`, and the API calls that launch or wait for them.
  /// Returns false if `buffer` ends in an invalid or truncated record.
  [[nodiscard]] bool decode_buffer(std::span<std::uint8_t> buffer, Activities& activities);

 private:
  struct ApiFunction {
    std::uint32_t name = 0;
    ActivityRole role = ActivityRole::none;
    bool is_traced = true;
  };

  [[nodiscard]] ApiFunction classify_function(CUpti_CallbackDomain domain, CUpti_CallbackId id) const;
  void add_api_call(const CUpti_ActivityAPI& record, Activities& activities);
  void add_record(const CUpti_Activity& record, Activities& activities);

  CuptiRecordApi api_;
  std::map<CUpti_ActivityKind, std::size_t> record_sizes_;
  std::unordered_map<CUpti_CallbackId, ApiFunction> runtime_functions_, driver_functions_;
};

}  // namespace kg
