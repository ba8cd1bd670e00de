#include "workers/models/breeze/decoder.h"

#include <math.h>
#include <stdlib.h>

#include "proto/job/wav_header.h"

static int max_chunk_frames(const Job *job) {
    return max_int(((const BreezeParams *)job->params)->chunk_frames, CATCH_UP_FRAMES);
}

size_t decoder_chunk_memory(const Job *job, const Codec *codec) {
    return decoder_memory(codec, max_chunk_frames(job));
}

Decoder decoder_new(Attempt *attempt, const Codec *codec, double speed) {
    return (Decoder){attempt, codec, .state.cache = kv_cache_new(attempt->ops, &codec->transformer),
                     .tempo = {SAMPLE_RATE, speed}};
}

void decoder_free(Decoder *decoder) {
    decoder_state_free(&decoder->state);
    tempo_release(&decoder->tempo);
    buffer_clear(&decoder->samples);
}

// The speed is changed frame by frame, since chunks differ from run to run.
static void add_samples(Decoder *decoder, Tensor sound) {
    Attempt *attempt = decoder->attempt;
    float *values = ops_host_alloc(attempt->ops, (size_t)sound.rows, sizeof(float));
    int16_t *samples = ops_host_alloc(attempt->ops, (size_t)sound.rows, sizeof(int16_t));
    if (values && samples) tensor_download(attempt->ops, sound, values);
    if (values && samples && !attempt_failed(attempt)) {
        for (int i = 0; i < sound.rows; i++) {
            if (isnan(values[i])) fault(&attempt->error, "the sound's values are not finite; the codec may be damaged");
            values[i] = fminf(fmaxf(values[i], -1), 1);
            samples[i] = (int16_t)lrintf(values[i] * INT16_MAX);
        }
        trace_values(attempt, "audio", values, DTYPE_F32, SHAPE(sound.rows));
        for (int first = 0, count = decoder->codec->frame_samples; first < sound.rows; first += count)
            tempo_add(&decoder->tempo, samples + first, count, &decoder->samples, &attempt->error);
    }
    free(values);
    free(samples);
}

void decoder_step(Decoder *decoder, const TokenIds *codes, int end) {
    Attempt *attempt = decoder->attempt;
    const Codec *codec = decoder->codec;
    DecoderState *state = &decoder->state;
    Ops *ops = attempt->ops;
    int codebooks = codec->sizes.codebooks, count = min_int(end - state->frames, max_chunk_frames(attempt->job));
    attempt_enter(attempt, "sound decoder");
    OWNED Tensor frames = tensor_upload(ops, codes->ids + state->frames * codebooks, DTYPE_I32, count, codebooks);
    trace_matrix(attempt, "codes", UNNUMBERED, frames);
    ops_keep_f32(ops, true);
    OWNED Tensor x = decoder_dequantise(ops, codec, frames);
    trace_matrix(attempt, "codec_embeds", UNNUMBERED, x);
    decoder_attend(ops, codec, state, &x);
    trace_matrix(attempt, "codec_hidden", UNNUMBERED, x);
    decoder_upsample(ops, codec, state, &x);
    trace_matrix(attempt, "codec_upsampled", UNNUMBERED, x);
    decoder_vocode(ops, codec, state, &x);
    ops_keep_f32(ops, false);
    add_samples(decoder, x);
}

void decoder_finish(Decoder *decoder) {
    tempo_finish(&decoder->tempo, &decoder->samples, &decoder->attempt->error);
}

void output_wav_header(Attempt *attempt) {
    WavHeader header = wav_header(SAMPLE_RATE, WAV_UNKNOWN_SIZE);
    attempt_output(attempt, "sound", &header, sizeof header);
}

void breeze_receive_and_decode(Attempt *attempt, void *self) {
    const Codec *codec = self;
    if (!attempt_admit(attempt, decoder_chunk_memory(attempt->job, codec))) return;
    OWNED Tensor frames = attempt_receive(attempt, "frames", UNNUMBERED, DTYPE_I32, ANY, codec->sizes.codebooks);
    if (attempt_failed(attempt)) return;
    OWNED_IDS TokenIds codes = {0};
    frames_download(attempt->ops, frames, &codes);
    OWNED_DECODER Decoder decoder = decoder_new(attempt, codec, 1);
    output_wav_header(attempt);
    while (decoder.state.frames < frames.rows && !attempt_failed(attempt)) {
        decoder_step(&decoder, &codes, frames.rows);
        attempt_output(attempt, "sound", decoder.samples.bytes, decoder.samples.size);
        buffer_clear(&decoder.samples);
        int done = decoder.state.frames;
        if (done < frames.rows) attempt_progress(attempt, "frame", done, frames.rows, (double)done / frames.rows);
        attempt_yield(attempt);
    }
    attempt_finish(attempt);
}
