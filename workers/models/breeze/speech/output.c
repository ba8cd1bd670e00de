// The vae role's part of `speak`: it outputs the segments in order, and reports and saves its progress.
#include <math.h>
#include <stdlib.h>

#include "workers/job/extras.h"
#include "workers/models/breeze/decoder.h"
#include "workers/models/breeze/speech/speech.h"
#include "workers/models/common/tensor_file.h"

// A segment is silent if no sample is louder than this, which is 50 dB below full scale.
enum { SILENT_PEAK = 104 };

// The pause after a chapter, in pauses between paragraphs.
enum { CHAPTER_PAUSES = 3 };

typedef struct {
    Speech *speech;
    const Codec *codec;
    bool has_header, has_reported; // in the job, and in this attempt
} Speaker;

static void output_bytes(Attempt *attempt, const Buffer *samples, size_t offset) {
    if (samples->size > offset) attempt_output(attempt, "sound", samples->bytes + offset, samples->size - offset);
}

static void output_pause(Speech *speech, const Segment *before) {
    const BreezeParams *params = speech_params(speech);
    if (!before->ends_paragraph) return;
    double seconds = params->pause / params->speed * (before[1].chapter != before->chapter ? CHAPTER_PAUSES : 1);
    size_t count = (size_t)lrint(seconds * SAMPLE_RATE);
    int16_t *silence = ops_host_alloc(speech->attempt->ops, count, sizeof(int16_t));
    if (silence) attempt_output(speech->attempt, "sound", silence, count * sizeof(int16_t));
    free(silence);
    speech->start += (int64_t)count;
}

// Nothing is output until the text's first frames have come, since the other roles may refuse the job until then.
static bool begin_output(Speaker *speaker) {
    if (speaker->has_header) return true;
    Speech *speech = speaker->speech;
    bool awaits_voice = !speech->voice.transcript && speech_outputs(speech, speech->voice_segment);
    int first_generated = awaits_voice ? speech->voice_segment : speech->current;
    const Slot *slot = speech_slot(speech, first_generated);
    if (slot->frames.codes.count == 0 && slot->frames.status == SEGMENT_OPEN) return false;
    output_wav_header(speech->attempt);
    speaker->has_header = true;
    return true;
}

// Reports progress, in frames for a single segment and otherwise when a segment starts, and saves a checkpoint.
static void report(Speaker *speaker, bool starts_segment) {
    Speech *speech = speaker->speech;
    Attempt *attempt = speech->attempt;
    const Segment *segments = speech->prose.segments, *segment = &segments[speech->current];
    const Segment *first = &segments[speech->first], *last = &segments[speech->end - 1];
    double within = fmin((speech->output_frames + 1) / FRAMES_PER_BYTE, 0.95 * segment->size);
    double fraction = (segment->offset - first->offset + within) / (last->offset + last->size - first->offset);
    if (first == last)
        attempt_progress(attempt, "frame", speech->output_frames, job_max_tokens(attempt->job, 0, BREEZE_CONTEXT),
                         UNKNOWN_FRACTION);
    else if (starts_segment || !speaker->has_reported)
        attempt_progress(attempt, "segment", speech->current - speech->first + 1, speech->end - speech->first,
                         fraction);
    speaker->has_reported = true;
    speech_save(speech, fraction);
}

// Each chunk reads all the codec's weights, so chunks grow. They stay a small share of what has been output, so that a
// listener who is ahead is not kept waiting.
static int chunk_frames(const Speech *speech) {
    int given = speech_params(speech)->chunk_frames;
    if (given > 0) return given;
    return speech->current > speech->first ? CATCH_UP_FRAMES : min_int(2 + speech->output_frames / 8, CATCH_UP_FRAMES);
}

// Whether there are frames to decode now. The job's very first frame does not wait for a whole chunk.
static bool chunk_is_due(const Speech *speech, const Slot *slot, const Decoder *decoder) {
    bool is_urgent =
        slot->frames.status != SEGMENT_OPEN || (speech->current == speech->first && speech->output_frames == 0);
    return slot_frames(slot, speech->sizes) - decoder->state.frames >= (is_urgent ? 1 : chunk_frames(speech));
}

// Frames that an earlier attempt has output only rebuild the decoder's state.
static void replay(Speech *speech, const Slot *slot, Decoder *decoder) {
    while (decoder->state.frames < speech->output_frames && speech_dispatch(speech)) {
        decoder_step(decoder, &slot->frames.codes, speech->output_frames);
        attempt_yield(speech->attempt);
    }
}

static void output_chunk(Speech *speech, const Slot *slot, Decoder *decoder) {
    size_t known = decoder->samples.size;
    decoder_step(decoder, &slot->frames.codes, slot_frames(slot, speech->sizes));
    output_bytes(speech->attempt, &decoder->samples, known);
    speech->output_frames = decoder->state.frames;
}

// Outputs the rest of the current segment, and leaves all its samples in its slot.
static bool output_segment(Speaker *speaker) {
    Speech *speech = speaker->speech;
    Attempt *attempt = speech->attempt;
    Slot *slot = speech_slot(speech, speech->current);
    OWNED_DECODER Decoder decoder = decoder_new(attempt, speaker->codec, speech_params(speech)->speed);
    replay(speech, slot, &decoder);
    while (speech_dispatch(speech)) {
        bool has_begun = begin_output(speaker);
        if (slot->has_samples) {
            output_bytes(attempt, &slot->samples, 0);
            break;
        }
        if (chunk_is_due(speech, slot, &decoder)) output_chunk(speech, slot, &decoder);
        if (slot->frames.status != SEGMENT_OPEN && decoder.state.frames == slot_frames(slot, speech->sizes)) {
            size_t known = decoder.samples.size;
            decoder_finish(&decoder);
            output_bytes(attempt, &decoder.samples, known);
            slot->samples = decoder.samples;
            decoder.samples = (Buffer){0};
            break;
        }
        if (has_begun) report(speaker, false);
        if (attempt_yield(attempt) && !chunk_is_due(speech, slot, &decoder)) speech_wait(speech);
    }
    return !attempt_failed(attempt);
}

static bool is_silent(const Buffer *samples) {
    const int16_t *values = (const int16_t *)samples->bytes;
    for (size_t i = 0; i < samples->size / sizeof *values; i++)
        if (abs(values[i]) > SILENT_PEAK) return false;
    return true;
}

static void end_segment(Speech *speech) {
    Slot *slot = speech_slot(speech, speech->current);
    bool was_silent = is_silent(&slot->samples);
    if (was_silent) speech->silences++;
    if (slot->frames.status == SEGMENT_CUT) speech->cuts++;
    segment_list_add(speech, speech->current, &slot->samples, was_silent);
    Shape frames = SHAPE(slot_frames(slot, speech->sizes), speech->sizes.codebooks);
    tensor_file_keep(speech->attempt, (TensorFile){speech->logprobs, .codes = slot->frames.codes.ids, frames});
    speech->start += (int64_t)(slot->samples.size / sizeof(int16_t));
    speech->output_frames = 0;
    speech->current++;
    slot_clear(slot);
}

static void notice_flaws(Speech *speech) {
    Attempt *attempt = speech->attempt;
    int limit = attempt->job->max_tokens, count = speech->end - speech->first;
    if (speech->prose.count == 1) {
        if (speech->cuts > 0)
            attempt_notice(attempt, "the speech was cut before its end, by max_tokens (%d) or the model's context",
                           limit);
        if (speech->silences > 0) attempt_notice(attempt, "the speech came out silent; try another seed");
        return;
    }
    if (speech->cuts > 0) {
        attempt_notice(attempt,
                       "%d of %d segments were cut before their ends, by max_tokens (%d) or the model's context; "
                       "--redo N takes another sample of one",
                       speech->cuts, count, limit);
        segment_list_notice(speech, "cut");
    }
    if (speech->silences > 0) {
        attempt_notice(attempt, "%d of %d segments came out silent; --redo N takes another sample of one",
                       speech->silences, count);
        segment_list_notice(speech, "silent");
    }
}

// The samples of the longest segment, in a buffer that grows by doubling; and those of a usual one in each other slot.
static size_t samples_memory(const Speech *speech, const Codec *codec) {
    enum { USUAL_FRAMES = 250 };
    int longest = job_max_tokens(speech->attempt->job, 0, BREEZE_CONTEXT);
    int frames = 2 * longest + min_int(speech->end - speech->first - 1, SLOTS) * min_int(longest, USUAL_FRAMES);
    return (size_t)((double)frames * codec->frame_samples * sizeof(int16_t) / speech_params(speech)->speed);
}

void breeze_decode_speech(Attempt *attempt, void *self) {
    const Codec *codec = self;
    if (attempt_is_extra(attempt)) {
        extra_route_serve(attempt, codec);
        return;
    }
    OWNED_SPEECH Speech speech = {0};
    if (!speech_begin(&speech, attempt, codec->sizes)) return;
    // Fewer segments than a batch take little longer together than apart.
    int batches = ceil_div(speech.end - speech.current - 1, segments_at_once(attempt->job));
    if (batches > 1 && !attempt_is_traced(attempt)) extras_want_routes(attempt, batches - 1);
    if (!attempt_admit(attempt, decoder_chunk_memory(attempt->job, codec) + samples_memory(&speech, codec))) return;

    attempt_enter_quietly(attempt, "sound decoder");
    segment_list_index_earlier(&speech);
    Speaker speaker = {&speech, codec, .has_header = checkpoint_exists(attempt)};
    while (output_segment(&speaker)) {
        end_segment(&speech);
        if (speech.current == speech.end) {
            notice_flaws(&speech);
            attempt_finish(attempt);
            return;
        }
        output_pause(&speech, &speech.prose.segments[speech.current - 1]);
        report(&speaker, true);
        attempt_yield(attempt);
    }
}
