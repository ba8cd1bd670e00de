// What the roles' functions share: the tasks' fields, and the state of a job's speech (speech.c).
//
// The text is cut into segments, which are generated several at a time and decoded in order. A segment keeps the slot
// of its number modulo SLOTS until it has been decoded. Without a reference each would get another voice. So one of the
// first, the voice segment, is generated before the others, and is then their reference.
#pragma once

#include "workers/formats/text/prose.h"
#include "workers/models/breeze/model.h"
#include "workers/models/common/kept_logprobs.h"

typedef struct {
    const char *instruction, *reference_text, *speaker;
    InputFiles reference_audio, audio;
    OptionalBoolean prose;
    double pause;
    int chunk_frames;
    InputFiles cover;
    const cJSON *contents;
    Range chapters; // the part to speak
} BreezeParams;

// Whether the prompt is unwrapped and cut into segments. Otherwise it is one segment, as it was given.
bool book_is_prose(const Job *job);

// Both add all the segments of the job's whole text, whatever its `chapters`, or refuse the job (book.c). The second
// is only for going on from a checkpoint that 0.1.0 wrote.
bool book_split(Prose *prose, const Job *job, Error *error);
bool book_split_0_1_0(Prose *prose, const Job *job, Error *error);

// Adds {number, chapter, text} for each segment of the job's `chapters`. Numbers count from 1 in the whole text.
bool book_list_segments(const Job *job, cJSON *list, Error *error);

TaskFunction breeze_encode_prompts, breeze_run_backbone, breeze_run_depth_decoder, breeze_decode_speech;
TaskFunction breeze_encode_to_file, breeze_encode_and_send, breeze_read_and_send, breeze_receive_and_decode;

// The branches of classifier-free guidance. The negative one has no instruction.
enum { POSITIVE, NEGATIVE, BRANCHES };

static inline int breeze_branches(const Job *job) {
    return job->cfg != 1 ? BRANCHES : 1;
}

// Up to about BATCH_SEQUENCES rows, a pass takes little longer than reading its weights. There are more slots than
// that, so that the batch stays full while short segments wait behind a long one.
enum { BATCH_SEQUENCES = 8, SLOTS = 2 * BATCH_SEQUENCES };

static inline int segments_at_once(const Job *job) {
    return BATCH_SEQUENCES / breeze_branches(job);
}

// Parcels and checkpoints hold these numbers.
typedef enum { SEGMENT_OPEN, SEGMENT_ENDED, SEGMENT_CUT } SegmentStatus;

typedef struct {
    TokenIds codes; // [frames, codebooks]
    SegmentStatus status;
} Slot;

// Every role but the head has a state of its own, and the vae role's is the checkpoint.
typedef struct {
    BreezeSizes sizes;
    Prose prose;
    bool has_reference, clones_own_voice;
    int voice_segment; // 0 unless the job clones its own voice. Traces are of this segment
    TokenIds voice;    // that segment's codes, once it has ended

    int current, output_frames; // the first segment that has not all been output, and how many of its frames have
    Slot slots[SLOTS];
    int cuts, first_cut; // how many segments before the current one were cut, and the first of them
    int parcels;         // of frames: sent to the vae role, or received there, in this attempt

    // A job that keeps its tensors has one segment. The text role holds the logprobs that it has yet to send, and the
    // vae role all of them.
    Logprobs logprobs;
} SpeechState;

#define OWNED_SPEECH __attribute__((cleanup(speech_free)))
void speech_free(SpeechState *speech);

// Fills a zeroed state from the job and its checkpoint. False if the attempt has failed.
bool speech_begin(SpeechState *speech, Attempt *attempt, BreezeSizes sizes);
void speech_save(const SpeechState *speech, Attempt *attempt, double fraction);

static inline Slot *speech_slot(SpeechState *speech, int segment) {
    return &speech->slots[segment % SLOTS];
}

static inline int speech_frames(const SpeechState *speech, int segment) {
    return speech->slots[segment % SLOTS].codes.count / speech->sizes.codebooks;
}

bool speech_has_ended(const SpeechState *speech, int segment);
void slot_clear(Slot *slot);

// Appends `frames`, I32 [frames, codebooks], to a segment, which has that status afterwards.
void speech_extend(SpeechState *speech, Ops *ops, int segment, Tensor frames, SegmentStatus status);

// Frames reach the vae role in numbered parcels. Receiving the next one extends its segment.
void frames_send(Attempt *attempt, int number, int segment, Tensor frames, SegmentStatus status);
bool speech_receive_frames(SpeechState *speech, Attempt *attempt);

// Between a list of codes and a tensor of frames. Downloading appends to the list.
Tensor frames_upload(Ops *ops, const TokenIds *codes, BreezeSizes sizes);
void frames_download(Ops *ops, Tensor frames, TokenIds *codes);

// Refuses a segment's prompt if it and its voice, in positions, leave no room in the context.
bool speech_check_context(const SpeechState *speech, Attempt *attempt, int prompt, int voice);
