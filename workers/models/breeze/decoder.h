// Turns one segment's frames into 16-bit samples, a chunk at a time. How they are cut into chunks changes no sample.
#pragma once

#include "workers/formats/audio/tempo.h"
#include "workers/models/breeze/pipeline.h"

// Frames that have piled up are decoded so many at a time.
enum { CATCH_UP_FRAMES = 8 };

typedef struct {
    Attempt *attempt;
    const Codec *codec;
    DecoderState state;
    Tempo tempo;
    Buffer samples;
} Decoder;

#define OWNED_DECODER __attribute__((cleanup(decoder_free)))
Decoder decoder_new(Attempt *attempt, const Codec *codec, double speed);
void decoder_free(Decoder *decoder);

// What decoding a job's largest chunk needs, in bytes.
size_t decoder_chunk_memory(const Job *job, const Codec *codec);

// Decodes the next chunk, which stops at frame `end` of the codes or before it.
void decoder_step(Decoder *decoder, const TokenIds *codes, int end);

// Adds the last samples, after the last frame.
void decoder_finish(Decoder *decoder);

void output_wav_header(Attempt *attempt);
