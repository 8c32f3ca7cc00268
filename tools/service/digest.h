#pragma once
// SHA-256 digests and random identifiers, in lower-case hexadecimal.

#include <string>
#include <string_view>

namespace kg::service {

[[nodiscard]] std::string compute_sha256(std::string_view bytes);

/// Cryptographically secure. `digit_count` must be even. Throws HarnessError if the generator fails.
[[nodiscard]] std::string generate_random_hex(std::size_t digit_count);

}  // namespace kg::service
