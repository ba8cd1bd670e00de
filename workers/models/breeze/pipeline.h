// What the roles' functions share.
//
// In `speak`, the vae role leads (speech/speech.h). It orders a segment of text, the vision role encodes that, the text
// and head roles generate its frames together with those of other orders, and the frames return to the vae role. The
// other roles know nothing of the book, and serve orders until the attempt is dropped.
//
//     vae --order, words, so_far--> vision --order, positive, negative, so_far--> text --piece, about--> vae
//     text --order, hidden--> head --frame--> text   for each frame
#pragma once

#include "workers/formats/text/prose.h"
#include "workers/models/breeze/model.h"
#include "workers/models/common/kept_logprobs.h"

typedef struct {
    const char *instruction, *reference_text, *speaker, *narrator, *redo;
    InputFiles reference_audio, audio;
    OptionalBoolean prose;
    double pause, speed;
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

#define FRAMES_PER_BYTE 0.85 // speech has about 15 bytes of text and 12.5 frames a second

// The branches of classifier-free guidance. The negative one has no instruction.
enum { POSITIVE, NEGATIVE, BRANCHES };

static inline int breeze_branches(const Job *job) {
    return job->cfg != 1 ? BRANCHES : 1;
}

// Up to about this many rows, a pass takes little longer than reading its weights.
enum { BATCH_SEQUENCES = 8 };

static inline int segments_at_once(const Job *job) {
    return BATCH_SEQUENCES / breeze_branches(job);
}

// Parcels and checkpoints hold these numbers.
typedef enum { SEGMENT_OPEN, SEGMENT_ENDED, SEGMENT_CUT } SegmentStatus;

// It travels as a column of integers.
typedef struct {
    int32_t segment;
    int32_t has_voice; // its prompt begins with the job's voice, which has been sent before it
    int32_t is_traced;
    uint32_t stream[2]; // of its random draws, the low half first
} Order;

enum { ORDER_ROWS = sizeof(Order) / sizeof(int32_t) };

// Frames reach the vae role in numbered parcels. Their segment has that status afterwards.
void frames_send(Attempt *attempt, int number, int segment, Tensor frames, SegmentStatus status);

// Between a list of codes and a tensor of frames, I32 [frames, codebooks]. Downloading appends to the list.
Tensor frames_upload(Ops *ops, const TokenIds *codes, BreezeSizes sizes);
void frames_download(Ops *ops, Tensor frames, TokenIds *codes);

// Texts travel as U8 [bytes, 1]. The caller frees the one received, which is empty if the attempt has failed.
Tensor words_upload(Ops *ops, const char *text);
char *words_receive(Attempt *attempt, const char *name, int number);

// Refuses a segment's prompt if it and its voice, in positions, leave no room in the context.
bool check_context(Attempt *attempt, int prompt, int voice);
