#include "profilers/trace/text_sink.h"

#include "support/error.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <thread>

namespace kg {
namespace {

// A gzip file may consist of several members, which readers concatenate, so blocks can be compressed in parallel.
std::string compress_gzip_member(const std::string& text) {
  constexpr int gzip_window = 15 + 16;
  constexpr int memory_level = 8;
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, gzip_window, memory_level, Z_DEFAULT_STRATEGY) != Z_OK) {
    throw HarnessError("deflateInit2 failed");
  }
  std::string member(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(member.data());
  stream.avail_out = member.size();
  const int result = deflate(&stream, Z_FINISH);
  member.resize(stream.total_out);
  deflateEnd(&stream);
  if (result != Z_STREAM_END) throw HarnessError("deflate failed while compressing the trace");
  return member;
}

}  // namespace

TextSink::TextSink(std::ostream& output, bool gzip) : output_(&output), gzip_(gzip) {}

void TextSink::append_value(Nanoseconds time) {
  if (time.count < 0) block_ += '-';
  const std::uint64_t size = time.count < 0 ? 0 - static_cast<std::uint64_t>(time.count) : time.count;
  append_value(size / 1000);
  const std::array fraction{'.', static_cast<char>('0' + size / 100 % 10), static_cast<char>('0' + size / 10 % 10),
                            static_cast<char>('0' + size % 10)};
  block_.append(fraction.data(), fraction.size());
}

void TextSink::write_block() {
  if (gzip_) {
    write_compressed_blocks(std::clamp(std::thread::hardware_concurrency(), 1U, 16U));
    compressing_.push_back(std::async(std::launch::async, compress_gzip_member, block_));
  } else {
    *output_ << block_;
  }
  block_.clear();
}

void TextSink::write_compressed_blocks(std::size_t max_pending_count) {
  for (; compressing_.size() > max_pending_count; compressing_.pop_front()) *output_ << compressing_.front().get();
}

void TextSink::flush_output() {
  write_block();
  write_compressed_blocks(0);
}

}  // namespace kg
