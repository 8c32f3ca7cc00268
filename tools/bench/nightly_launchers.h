#pragma once

#include <cstdint>

struct CUstream_st;

/// out = a + b. `count` must be a multiple of 4. The last threads recompute the first `repeated` elements.
void launch_sum(CUstream_st* stream, int threads, const float* a, const float* b, float* out, std::int64_t count,
                std::int64_t repeated);
