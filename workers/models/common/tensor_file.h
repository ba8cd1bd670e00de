// The safetensors files that `encode` and `score` write, that other jobs keep, and that `decode` and `score` read.
// Their metadata has the record of the job that made them. docs/tensors.md lists their tensors.
#pragma once

#include "workers/layers/autoencoder.h"
#include "workers/models/family.h"

// The field for a file that `reader` is the role to read. `--tensors` names an output, so it has another flag.
#define TENSOR_FILE(reader) \
    JOB(tensors, TENSORS), .flag = "tensor_file", .role = (reader), .min_count = 1, .max_count = 1

// `decode`'s.
#define TENSOR_FILE_FIELD(reader, what) \
    FIELD(TENSOR_FILE(reader), .required = true, .help = "a safetensors file with " what ", as encode writes it")

// Every member is optional.
typedef struct {
    Logprobs logprobs;
    FeatureMap latent; // saved as [channels, height, width]
    const int32_t *codes;
    Shape codes_shape;
} TensorFile;

// Emits the file, as the job's only result or its last. The second does so only if the job keeps its tensors.
void tensor_file_output(Attempt *attempt, TensorFile contents);
void tensor_file_keep(Attempt *attempt, TensorFile contents);

// Emits the job's result and finishes it: `latent`, F32 [channels, height, width], or `codes`, I32 in their own shape.
void tensor_file_output_latent(Attempt *attempt, FeatureMap latent);
void tensor_file_output_codes(Attempt *attempt, Tensor codes);

// The tensor that a task takes. Integers of one axis are `tokens`, and others are `codes`.
typedef struct {
    const char *axes; // for errors: "[channels, height, width]"
    Shape least, most;
    int codebook_size; // or the vocabulary's; 0 for a latent
} TensorFileLayout;

// Before admission: checks the type and the shape of the tensor in the job's file, and returns the shape. A batch axis
// of 1 is dropped. It tells the user if the file was encoded with other weights.
Shape tensor_file_check(Attempt *attempt, TensorFileLayout layout);

// These check the values too: a latent's must be finite, and codes must be in the codebook.
FeatureMap tensor_file_read_latent(Attempt *attempt, TensorFileLayout layout);
Tensor tensor_file_read_codes(Attempt *attempt, TensorFileLayout layout);

// The same for tokens or codes that are appended to a list, which may be done before admission. Returns their shape.
Shape tensor_file_read_ids(Attempt *attempt, TensorFileLayout layout, TokenIds *ids);

// Whether the job has a file with a tensor of that name.
bool tensor_file_has(const Attempt *attempt, const char *name);
