// The vae role turns frames into sound, in order. It alone knows what has been output, so it saves the checkpoints,
// and tells the vision role when a slot is free.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/wav_header.h"
#include "proto/util/text.h"
#include "workers/models/breeze/pipeline.h"
#include "workers/models/common/tensor_file.h"

// Frames that have piled up are decoded so many at a time.
enum { CATCH_UP_FRAMES = 8, QUOTED_BYTES = 40 };

#define BYTES_PER_FRAME 1.2 // of text, at a usual pace

static int max_chunk_frames(const Job *job) {
    return max_int(((const BreezeParams *)job->params)->chunk_frames, CATCH_UP_FRAMES);
}

static void output_header(Attempt *attempt) {
    WavHeader header = wav_header(SAMPLE_RATE, WAV_UNKNOWN_SIZE);
    attempt_output(attempt, "sound", &header, sizeof header);
}

static void output_samples(Attempt *attempt, Tensor sound) {
    float *values = ops_host_alloc(attempt->ops, (size_t)sound.rows, sizeof(float));
    int16_t *samples = ops_host_alloc(attempt->ops, (size_t)sound.rows, sizeof(int16_t));
    if (values && samples) {
        tensor_download(attempt->ops, sound, values);
        for (int i = 0; i < sound.rows; i++) {
            if (isnan(values[i])) fault(&attempt->error, "the sound's values are not finite; the codec may be damaged");
            values[i] = fminf(fmaxf(values[i], -1), 1);
            samples[i] = (int16_t)lrintf(values[i] * INT16_MAX);
        }
        trace_values(attempt, "audio", values, DTYPE_F32, SHAPE(sound.rows));
        attempt_output(attempt, "sound", samples, sizeof(int16_t) * sound.rows);
    }
    free(values);
    free(samples);
}

static void output_pause(Attempt *attempt) {
    size_t count = (size_t)lrint(((const BreezeParams *)attempt->job->params)->pause * SAMPLE_RATE);
    int16_t *silence = ops_host_alloc(attempt->ops, count, sizeof(int16_t));
    if (silence) attempt_output(attempt, "sound", silence, count * sizeof(int16_t));
    free(silence);
}

// Decodes the next chunk of a segment's codes. The segment's first `skipped` frames only rebuild the decoder's state,
// since an earlier attempt has output them.
static void decode_chunk(Attempt *attempt, const Codec *codec, DecoderState *state, const TokenIds *codes,
                         int skipped) {
    Ops *ops = attempt->ops;
    int codebooks = codec->sizes.codebooks;
    int count = min_int(codes->count / codebooks - state->frames, max_chunk_frames(attempt->job));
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
    int samples = min_int(count, state->frames - skipped) * codec->frame_samples;
    if (samples > 0) output_samples(attempt, tensor_rows(x, x.rows - samples, samples));
}

void breeze_receive_and_decode(Attempt *attempt, void *self) {
    const Codec *codec = self;
    OWNED_SPEECH SpeechState speech = {.sizes = codec->sizes};
    OWNED_DECODER_STATE DecoderState state = {.cache = kv_cache_new(attempt->ops, &codec->transformer)};
    prose_add_whole(&speech.prose, ""); // the frames come as one segment, in one parcel
    if (!attempt_admit(attempt, decoder_memory(codec, max_chunk_frames(attempt->job)))) return;
    if (!speech_receive_frames(&speech, attempt)) return;
    output_header(attempt);
    for (int frames = speech_frames(&speech, 0); state.frames < frames;) {
        attempt_enter(attempt, "sound decoder");
        decode_chunk(attempt, codec, &state, &speech_slot(&speech, 0)->codes, 0);
        if (state.frames < frames)
            attempt_progress(attempt, "frame", state.frames, frames, (double)state.frames / frames);
        if (!attempt_yield(attempt)) return;
    }
    attempt_finish(attempt);
}

// Reports progress, in frames for a single segment and otherwise when a segment starts, and saves a checkpoint.
static void report(Attempt *attempt, const SpeechState *speech, bool starts_segment) {
    const Prose *prose = &speech->prose;
    const Segment *segment = &prose->segments[speech->current];
    double spoken = segment->offset + fmin(BYTES_PER_FRAME * (speech->output_frames + 1), 0.95 * segment->size);
    if (prose->count == 1)
        attempt_progress(attempt, "frame", speech->output_frames, job_max_tokens(attempt->job, 0, BREEZE_CONTEXT),
                         UNKNOWN_FRACTION);
    else if (starts_segment)
        attempt_progress(attempt, "segment", speech->current + 1, prose->count, spoken / prose->size);
    speech_save(speech, attempt, spoken / prose->size);
}

// Each chunk reads all the codec's weights, so chunks grow. They stay a small share of what has been output, so that a
// listener who is ahead is not kept waiting.
static int chunk_frames(const Job *job, const SpeechState *speech) {
    int given = ((const BreezeParams *)job->params)->chunk_frames;
    if (given > 0) return given;
    return speech->current > 0 ? CATCH_UP_FRAMES : min_int(2 + speech->output_frames / 8, CATCH_UP_FRAMES);
}

// Whether there are frames to decode now. The job's very first frame does not wait for a whole chunk.
static bool chunk_is_due(const Job *job, const SpeechState *speech, const DecoderState *state) {
    bool is_urgent = speech_has_ended(speech, speech->current) || (speech->current == 0 && speech->output_frames == 0);
    int waiting = speech_frames(speech, speech->current) - state->frames;
    return waiting >= (is_urgent ? 1 : chunk_frames(job, speech));
}

// Outputs the rest of the current segment. Meanwhile it collects the frames of later ones, for the checkpoint.
static bool decode_segment(Attempt *attempt, const Codec *codec, SpeechState *speech) {
    OWNED_DECODER_STATE DecoderState state = {.cache = kv_cache_new(attempt->ops, &codec->transformer)};
    const Slot *slot = speech_slot(speech, speech->current);
    do {
        bool is_first_step = speech->parcels == 0;
        bool must_wait = slot->status == SEGMENT_OPEN && !chunk_is_due(attempt->job, speech, &state);
        if (must_wait && !speech_receive_frames(speech, attempt)) return false;
        while (attempt_has(attempt, "piece", speech->parcels))
            if (!speech_receive_frames(speech, attempt)) return false;
        if (is_first_step && !checkpoint_exists(attempt)) output_header(attempt);
        attempt_enter(attempt, "sound decoder");
        if (chunk_is_due(attempt->job, speech, &state))
            decode_chunk(attempt, codec, &state, &slot->codes, speech->output_frames);
        speech->output_frames = max_int(speech->output_frames, state.frames);
        if (slot->status != SEGMENT_OPEN && speech->output_frames == speech_frames(speech, speech->current)) break;
        report(attempt, speech, is_first_step);
    } while (attempt_yield(attempt));
    return !attempt_failed(attempt);
}

static void notice_cuts(Attempt *attempt, const SpeechState *speech) {
    const char *text = speech->prose.segments[speech->first_cut].text;
    int limit = attempt->job->max_tokens;
    if (speech->prose.count == 1)
        attempt_notice(attempt, "the speech was cut before its end, by max_tokens (%d) or the model's context", limit);
    else
        attempt_notice(attempt,
                       "%d of %d segments were cut before their ends, by max_tokens (%d) or the model's context; the "
                       "first begins \"%.*s\"",
                       speech->cuts, speech->prose.count, limit,
                       (int)utf8_complete_length(text, strnlen(text, QUOTED_BYTES)), text);
}

void breeze_decode_speech(Attempt *attempt, void *self) {
    const Codec *codec = self;
    OWNED_SPEECH SpeechState speech = {0};
    if (!speech_begin(&speech, attempt, codec->sizes) || !logprobs_restore(attempt, ANY, &speech.logprobs)) return;
    if (!attempt_admit(attempt, decoder_memory(codec, max_chunk_frames(attempt->job)))) return;
    for (int segment = speech.current; segment < speech.prose.count; segment++) {
        if (!decode_segment(attempt, codec, &speech)) return;
        Slot *slot = speech_slot(&speech, segment);
        if (slot->status == SEGMENT_CUT && speech.cuts++ == 0) speech.first_cut = segment;
        Shape frames = SHAPE(speech_frames(&speech, segment), codec->sizes.codebooks);
        tensor_file_keep(attempt, (TensorFile){speech.logprobs, .codes = slot->codes.ids, frames});
        slot_clear(slot);
        speech.output_frames = 0;
        if (++speech.current == speech.prose.count) break;

        if (speech.prose.segments[segment].ends_paragraph) output_pause(attempt);
        OWNED Tensor nothing = tensor_indices(attempt->ops, NULL, 0);
        if (segment + SLOTS < speech.prose.count)
            attempt_send(attempt, ROLE_VISION, segment + SLOTS, TENSORS({"room", nothing}));
        report(attempt, &speech, true);
        if (!attempt_yield(attempt)) return;
    }
    if (speech.cuts > 0) notice_cuts(attempt, &speech);
    attempt_finish(attempt);
}
