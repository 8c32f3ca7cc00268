// The summary of a row's profile, for a terminal or as Markdown.

#include "harness/report/formats.h"
#include "support/error.h"
#include "support/formatting.h"
#include "support/json_member.h"
#include "support/suggest.h"
#include "support/text.h"

#include <format>

namespace kg {
namespace {

constexpr std::size_t max_kernel_name_bytes = 58;

// A profile is stored as the worker sent it, so a field may be missing or, in an edited file, of any type.
std::string format_profile_text(const Json& value) { return value.is_null() ? "" : format_json_value(value); }
std::string format_profile_number(const Json& value) {
  return value.is_number() ? format_significant(value.get<double>()) : "";
}

std::string format_profile_percent(const Json& value, double scale) {
  return value.is_number() ? format_fixed(value.get<double>() * scale, 0) + "%" : "";
}

std::string format_launch_dimensions(const Json& sizes) {
  std::vector<std::string> parts;
  for (const Json& size : sizes) parts.push_back(format_json_value(size));
  while (parts.size() > 1 && parts.back() == "1") parts.pop_back();
  return join_strings(parts, "×");
}

Table make_device_kernel_table(const Json& kernels) {
  constexpr auto left = Table::Align::left;
  Table table{{{"runs", left},
               {"launches"},
               {"time"},
               {"share"},
               {"grid"},
               {"block"},
               {"registers"},
               {"shared B"},
               {"local B"},
               {"occupancy"},
               {"limited by", left}}};
  for (const Json& kernel : kernels) {
    const Json& time = get_member(kernel, "time_us");
    const Json& launches = get_member(kernel, "launches");
    table.rows.push_back({{truncate_text(format_profile_text(get_member(kernel, "name")), max_kernel_name_bytes, "…")},
                          {launches.is_number() ? std::format("{:g}", launches.get<double>()) : ""},
                          {time.is_number() ? format_duration(time.get<double>()) : ""},
                          {format_profile_percent(get_member(kernel, "percent"), 1)},
                          {format_launch_dimensions(get_member(kernel, "grid"))},
                          {format_launch_dimensions(get_member(kernel, "block"))},
                          {format_profile_text(get_member(kernel, "registers"))},
                          {format_profile_text(get_member(kernel, "shared_bytes"))},
                          {format_profile_text(get_member(kernel, "local_bytes"))},
                          {format_profile_percent(get_member(kernel, "theoretical_occupancy"), 100)},
                          {format_profile_text(get_member(kernel, "occupancy_limit"))}});
  }
  return table;
}

std::string format_roofline(const Json& roofline) {
  std::string text = std::format("{} of the {} roof: {} of {} GB/s",
                                 format_profile_percent(get_member(roofline, "share_of_roof"), 100),
                                 get_member(roofline, "limit") == "compute" ? "compute" : "memory",
                                 format_profile_number(get_member(roofline, "gb_per_s")),
                                 format_profile_number(get_member(roofline, "peak_gb_per_s")));
  if (const Json& rate = get_member(roofline, "gflop_per_s"); rate.is_number()) {
    text += std::format(", {} of {} GFLOP/s", format_profile_number(rate),
                        format_profile_number(get_member(roofline, "peak_gflop_per_s")));
  }
  return text;
}

}  // namespace

void write_profile(Page& page, const Row& row) {
  const Json& profile = row.profile;
  page.write_heading(
      {{"Profile of " + row.op + "/" + row.kernel, TextStyle::strong}, {"  " + format_case(row), TextStyle::faint}});
  if (const Json& kernels = get_member(profile, "kernels"); !kernels.empty())
    page.write_table(make_device_kernel_table(kernels));
  const Json& roofline = get_member(profile, "roofline");
  const Json& counters = get_member(profile, "counters");
  const Json& warnings = get_member(profile, "warnings");
  if (roofline.is_object() || counters.is_object() || !warnings.empty()) page.start_paragraph();
  if (roofline.is_object()) page.write_item({{format_roofline(roofline)}});
  if (counters.is_object()) {
    page.write_item({{"bound: "}, {format_profile_text(get_member(counters, "bound")), TextStyle::strong}});
    for (const Json& advice : get_member(counters, "advice")) page.write_item({{format_json_value(advice)}});
    if (const Json& missing = get_member(counters, "missing"); !missing.empty()) {
      page.write_item(
          {{format_count(missing.size(), "counter") + " could not be read; the JSON lists them", TextStyle::warning}});
    }
  }
  for (const Json& warning : warnings) page.write_item({{format_json_value(warning), TextStyle::warning}});
}

}  // namespace kg
