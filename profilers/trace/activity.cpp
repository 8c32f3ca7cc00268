#include "profilers/trace/activity.h"

#include <cxxabi.h>
#include <pthread.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace kg {
namespace {

struct NameTable {
  std::mutex mutex;
  std::deque<std::string> texts{""};
  std::unordered_map<std::string_view, std::uint32_t> numbers{{"", 0}};
};

NameTable& get_name_table() {
  // Never destroyed: CUPTI's thread may deliver records while the process exits.
  static auto* const table = new NameTable;
  return *table;
}

}  // namespace

std::uint32_t intern_name(std::string_view name) {
  NameTable& table = get_name_table();
  const std::scoped_lock lock(table.mutex);
  if (const auto found = table.numbers.find(name); found != table.numbers.end()) return found->second;
  const auto number = static_cast<std::uint32_t>(table.texts.size());
  table.numbers.emplace(table.texts.emplace_back(name), number);
  return number;
}

std::string get_demangled_name(std::uint32_t name) {
  NameTable& table = get_name_table();
  const std::scoped_lock lock(table.mutex);
  const std::string& text = table.texts.at(name);
  // Without the prefix, a Triton kernel called "f" would demangle to "float".
  if (!text.starts_with("_Z")) return text;
  const std::unique_ptr<char, void (*)(void*)> readable(abi::__cxa_demangle(text.c_str(), nullptr, nullptr, nullptr),
                                                        std::free);
  return readable ? readable.get() : text;
}

std::uint32_t get_thread_lane() { return static_cast<std::uint32_t>(pthread_self()); }

std::uint64_t read_wall_clock_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace kg
