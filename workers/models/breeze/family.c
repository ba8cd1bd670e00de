// Breeze's tasks, their fields, and the files that make up a model.
#include "proto/job/types/contents.h"
#include "proto/util/file.h"
#include "workers/models/breeze/pipeline.h"
#include "workers/models/common/fields.h"
#include "workers/models/common/tensor_file.h"
#include "workers/models/model.h"

#define OWN(member, kind) PARAM(BreezeParams, member, kind)
#define ONE_SOUND(member) OWN(member, SOUND), .role = "vision", .min_count = 1, .max_count = 1

static const Field CHUNK_FIELD = {OWN(chunk_frames, INTEGER), .min = 1, .max = 64,
                                  .help = "decode sound once so many frames of 80 ms are waiting; the result is the "
                                          "same. If not given, 2 at first and later 8"};

static const Field *const SPEAK_FIELDS[] = {
    FIELD(JOB(prompt, TEXT), .min = 1, .max = 1536 << 10, .required = true, .help = "the text to speak"),
    FIELD(OWN(instruction, TEXT), .max = 16 << 10, .help = "describes the voice, or with a reference the delivery"),
    FIELD(ONE_SOUND(reference_audio), .needs = "reference_text",
          .help = "a recording of the voice, which you need its owner's consent to clone"),
    FIELD(OWN(reference_text, TEXT), .max = 16 << 10, .needs = "reference_audio",
          .help = "exactly what the recording says"),
    FIELD(OWN(speaker, TEXT), .max = 1 << 10, .default_value = "S0", .help = "a tag from S0 to S9, or empty"),
    FIELD(OWN(narrator, TEXT), .min = 1, .max = 1 << 10,
          .help = "any name, which gives the same voice for every text and seed"),
    FIELD(JOB(cfg, NUMBER), .min = 0.01, .max = 100, .default_value = "1", .applies_to = "instruction",
          .help = "how strongly it follows the instruction; 4 is usual with one"),
    FIELD(OWN(prose, OPTIONAL_BOOLEAN),
          .help = "unwrap the lines, split at sentences and pause at paragraphs; if not given, true with --prompt-file "
                  "or over 1,000 bytes"),
    FIELD(OWN(pause, NUMBER), .max = 10, .default_value = "0.6", .help = "seconds between paragraphs of prose"),
    FIELD(OWN(speed, NUMBER), .min = 0.25, .max = 4, .default_value = "1",
          .help = "a factor on the model's pace, which keeps the pitch"),
    FIELD(OWN(redo, TEXT), .max = 16 << 10,
          .help = "segments of prose to take another sample of, such as 17,40; name one twice for a third"),
    FIELD(.name = "title", .type = FIELD_TEXT, .max = 1 << 10, .help = "of the book, for the sound file's tags"),
    FIELD(.name = "author", .type = FIELD_TEXT, .max = 1 << 10, .help = "of the book, for the sound file's tags"),
    FIELD(OWN(cover, PICTURES), .role = "vision", .max_count = 1, .help = "of the book, for the sound file's tags"),
    FIELD(OWN(contents, CONTENTS), .min_count = 1, .max_count = MAX_CHAPTERS, .needs = "prompt",
          .help = "the book's chapters, which --prompt-file finds if the file has any"),
    FIELD(OWN(chapters, RANGE), .needs = "contents", .help = "the chapters to speak; if not given, all"),
    FIELD(TOKEN_TEMPERATURE, .default_value = "0.9", .help = "0 always takes the likeliest code"),
    FIELD(TOP_K, .default_value = "50"),
    FIELD(TOP_P, .default_value = "1"),
    FIELD(REPETITION_PENALTY, .default_value = "1.1",
          .help = "above 1, discourages a frame's first code from recurring"),
    FIELD(MAX_TOKENS, .default_value = "1500", .help = "the most frames of 80 ms; in prose, for each segment"),
    FIELD(.name = "depth_precision", .type = FIELD_CHOICE, .choices = LIST("bf16", "int8", "int4"),
          .help = "of the depth decoder, which makes the sound's detail; if not given, the job's precision"),
    &CHUNK_FIELD,
    &TOKEN_PRESET_FIELD,
    &SEED_FIELD,
    &KEEP_TENSORS_FIELD,
    NULL,
};

static const Field AUDIO_FIELD = {ONE_SOUND(audio), .required = true, .help = "the sound"};
static const Field *const RECONSTRUCT_FIELDS[] = {&AUDIO_FIELD, &CHUNK_FIELD, NULL};
static const Field *const ENCODE_FIELDS[] = {&AUDIO_FIELD, NULL};
static const Field *const DECODE_FIELDS[] = {TENSOR_FILE_FIELD("vision", "`codes`, [frames, codebooks]"), &CHUNK_FIELD,
                                             NULL};

static const Task TASKS[] = {
    {"speak", "Speak a text. Breeze's weights, and the sound made with them, are for non-commercial use only.",
     OUTPUT_SOUND, SPEAK_FIELDS,
     .parts = {{&BREEZE_PROMPT_ENCODER, breeze_encode_prompts},
               {&BREEZE_BACKBONE, breeze_run_backbone},
               {&BREEZE_DEPTH_DECODER, breeze_run_depth_decoder},
               {&BREEZE_CODEC_DECODER, breeze_decode_speech}},
     .params_size = sizeof(BreezeParams), .at_once = TOKEN_JOBS_AT_ONCE, .list_segments = book_list_segments},
    {"reconstruct", "Pass a sound through the codec and back.", OUTPUT_SOUND, RECONSTRUCT_FIELDS,
     .parts = {{&BREEZE_CODEC_ENCODER, breeze_encode_and_send}, {&BREEZE_CODEC_DECODER, breeze_receive_and_decode}},
     .params_size = sizeof(BreezeParams)},
    {"encode", "Encode a sound as codes.", OUTPUT_TENSORS, ENCODE_FIELDS,
     .parts = {{&BREEZE_CODEC_ENCODER, breeze_encode_to_file}}, .params_size = sizeof(BreezeParams)},
    {"decode", "Decode codes to a sound.", OUTPUT_SOUND, DECODE_FIELDS,
     .parts = {{&BREEZE_CODEC_ENCODER, breeze_read_and_send}, {&BREEZE_CODEC_DECODER, breeze_receive_and_decode}},
     .params_size = sizeof(BreezeParams)},
};

static bool recognises(const WeightFiles *files) {
    return weight_files_has(files, DEPTH_HEADS) && weight_files_has(files, TEXT_PROJECTION ".") &&
           weight_files_has(files, "backbone_model.layers.0.self_attn.q_norm.");
}

static const char *codec_prefix_for(const char *name) {
    (void)name;
    return CODEC;
}

static bool find_companions(Model *model, Error *error) {
    if (model->files->listing || weight_files_has(model->files, CODEC)) return true;
    OWNED_TEXT char *codec = path_from(model->files->folder, "audio_tokenizer");
    if (!folder_exists(codec))
        return refuse(error, "%s is missing; put Qwen/Qwen3-TTS-Tokenizer-12Hz there, which is Breeze's codec", codec);
    return model_add_companion(model, codec, codec_prefix_for, error);
}

const Family BREEZE = {
    .name = "breeze",
    .recognises = recognises,
    .tasks = TASKS,
    .task_count = COUNT_OF(TASKS),
    .describe_work = breeze_describe_work,
    .quantisable = {"@(backbone_model|depth_decoder.model).layers.*",
                    "@(text_encoder.layers|depth_decoder.model.inputs_embeds_projector|lm_head).*"},
    .find_companions = find_companions,
};
