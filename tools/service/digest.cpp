#include "tools/service/digest.h"

#include "support/error.h"

#include <openssl/rand.h>
#include <openssl/sha.h>

#include <array>
#include <span>
#include <vector>

namespace kg::service {
namespace {

std::string encode_hex(std::span<const unsigned char> bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const unsigned byte : bytes) text += {digits[byte >> 4U], digits[byte & 15U]};
  return text;
}

}  // namespace

std::string compute_sha256(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return encode_hex(digest);
}

std::string generate_random_hex(std::size_t digit_count) {
  std::vector<unsigned char> bytes(digit_count / 2);
  if (RAND_bytes(bytes.data(), static_cast<int>(bytes.size())) != 1) throw HarnessError("OpenSSL's RAND_bytes failed");
  return encode_hex(bytes);
}

}  // namespace kg::service
