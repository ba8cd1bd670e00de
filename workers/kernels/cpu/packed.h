// Quantised weights on the CPU. Their products are in f32 on every kernel set and at every precision.
#pragma once

#include "workers/kernels/cpu/cpu.h"

PackedMatrix packed_matrix_of(Tensor tensor);
PackedMatrix packed_rows(PackedMatrix matrix, int first, int count);

// A row of inputs as stream_packed takes it. A vector of codes has several in each lane, and the inputs that meet its
// first ones come first, then those that meet its second ones, and so on. Zeros complete the last vector's.
int packed_input_floats(const Cpu *cpu, const PackedMatrix *weights);
void packed_arrange(const Cpu *cpu, float *out, const float *x, const PackedMatrix *weights);

// One row of a tensor as F32, whether it is packed or of a float type.
void cpu_read_row(const Cpu *cpu, float *out, Tensor tensor, int row);
