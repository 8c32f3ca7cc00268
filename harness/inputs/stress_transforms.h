#pragma once
// Layouts and special values outside a workload. These replace the tensor of `input`, and never write to it.

#include "registry/frame.h"

namespace kg {

/// Makes the last two dimensions column-major.
void transpose_strides(InputTensor& input);

/// Gives the last dimension a stride of 2 and pads the rows. The gaps hold NaN.
void add_stride_gaps(InputTensor& input);

/// Offsets the data by one element from an aligned address.
void misalign_storage(InputTensor& input);

/// These write a special value at the start of the first row, where running maxima begin, and to the last element.
void insert_negative_infinity(InputTensor& input);
void insert_nan(InputTensor& input);
void insert_subnormal(InputTensor& input);

}  // namespace kg
