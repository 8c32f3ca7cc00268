#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <deque>
#include <future>
#include <ostream>
#include <string>
#include <string_view>

namespace kg {

/// Prints as microseconds with three decimals, exactly.
struct Nanoseconds {
  std::int64_t count = 0;
};

/// A buffered text writer with optional gzip compression. It formats numbers much faster than std::ostream.
class TextSink {
 public:
  TextSink(std::ostream& output, bool gzip);

  template <typename... Parts>
  void write_values(const Parts&... parts) {
    (append_value(parts), ...);
    if (block_.size() >= block_bytes) write_block();
  }

  /// Must be called after the last `write_values`.
  void flush_output();

 private:
  static constexpr std::size_t block_bytes = std::size_t{4} << 20U;

  void append_value(std::string_view text) { block_.append(text); }
  void append_value(Nanoseconds time);
  template <typename Number>
    requires std::integral<Number> || std::floating_point<Number>
  void append_value(Number number) {
    std::array<char, 32> digits;  // NOLINT(cppcoreguidelines-pro-type-member-init): written before it is read.
    block_.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr - digits.data());
  }

  void write_block();
  void write_compressed_blocks(std::size_t max_pending_count);

  std::ostream* output_;
  bool gzip_;
  std::string block_;
  std::deque<std::future<std::string>> compressing_;
};

}  // namespace kg
