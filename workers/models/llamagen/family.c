// LlamaGen's tasks, their fields, and the files that make up a model.
#include <fnmatch.h>
#include <string.h>

#include "proto/util/file.h"
#include "workers/models/common/work.h"
#include "workers/models/llamagen/llamagen.h"
#include "workers/models/model.h"

// Line N names class N - 1: the WordNet lemmas of ILSVRC-2012.
enum { IMAGENET_CLASSES = 1000 };
extern const char IMAGENET_NAMES[];
__asm__(".pushsection .rodata\nIMAGENET_NAMES: .incbin \"workers/models/llamagen/imagenet-classes.txt\"\n.byte "
        "0\n.popsection");

static const Field CLASS_FIELD = {PARAM(LlamaGenParams, class, LABEL), .max = IMAGENET_CLASSES - 1, .required = true,
                                  .help = "what a class model draws; `latent submit` also takes all"};
static const Field CAPTION_FIELD = {JOB(prompt, TEXT), .max = MAX_CAPTION_BYTES, .required = true,
                                    .help = "what a caption model draws"};
static const Field TRUNCATE_FIELD = {PARAM(LlamaGenParams, truncate, BOOLEAN), .default_value = "false",
                                     .help =
                                         "use the start of a prompt that is too long for the model, as upstream does"};

static const Field *const IMAGINE_FIELDS[] = {
    &CLASS_FIELD,
    &CAPTION_FIELD,
    &TRUNCATE_FIELD,
    FIELD(VQ_SIDE(width),
          .help = "in pixels; if not given, the height, or the one size that the model was trained for"),
    FIELD(VQ_SIDE(height), .help = "the same as the width"),
    FIELD(JOB(output_size, INTEGER), .min = 1, .max = MAX_SIDE,
          .help = "resize the picture to this before rounding it, as FID runs do"),
    FIELD(JOB(cfg, NUMBER), .max = 100, .default_value = "4", .help = "strength of guidance; 1 or less turns it off"),
    FIELD(PARAM(LlamaGenParams, cfg_interval, INTEGER), .min = -1, .max = 1000000, .default_value = "-1",
          .help = "guide only the first N + 2 tokens; -1 guides all"),
    FIELD(TOKEN_TEMPERATURE, .default_value = "1", .help = "0 always takes the likeliest token"),
    FIELD(TOP_K, .default_value = "2000"),
    FIELD(TOP_P, .default_value = "1"),
    &WINDOW_FIELD,
    &TOKEN_PRESET_FIELD,
    &SEED_FIELD,
    &KEEP_TENSORS_FIELD,
    NULL,
};

static const Field *const SCORE_FIELDS[] = {
    &CLASS_FIELD,
    &CAPTION_FIELD,
    &TRUNCATE_FIELD,
    FIELD(SCORED_PICTURE, .required = true, .unless = "tensors", .help = "the picture whose codes to score"),
    SCORED_FILE_FIELD("`codes`"),
    FIELD(VQ_SIDE(width),
          .help = "of the square that is cut from the picture's middle; if not given, the height, or the model's own"),
    FIELD(VQ_SIDE(height), .help = "the same as the width"),
    &TOKEN_PRESET_FIELD,
    &ALPHA_FIELD,
    NULL,
};

static const Field *const ENCODE_FIELDS[] = {
    &ONE_PICTURE_FIELD,
    FIELD(VQ_SIDE(width),
          .help = "of the square that is cut from the picture's middle; if not given, the height, or 512"),
    FIELD(VQ_SIDE(height), .help = "the same as the width"),
    &ALPHA_FIELD,
    NULL,
};

static const Task TASKS[] = {
    {"imagine", "Draw an ImageNet class, or a caption.", OUTPUT_PICTURE, IMAGINE_FIELDS,
     .parts = {{&LLAMAGEN_VISION, llamagen_encode_caption, .reads_prompt = true},
               {&LLAMAGEN_TEXT, llamagen_generate},
               {&LLAMAGEN_VAE, vq_receive_and_decode}},
     .params_size = sizeof(LlamaGenParams), .at_once = TOKEN_JOBS_AT_ONCE},
    {VQ_RECONSTRUCT_TASK(&LLAMAGEN_VISION, &LLAMAGEN_VAE, ENCODE_FIELDS), .unread = T5_PREFIX},
    {VQ_ENCODE_TASK(&LLAMAGEN_VISION, ENCODE_FIELDS), .unread = T5_PREFIX},
    {VQ_DECODE_TASK(&LLAMAGEN_VAE)},
    {"score", "Give the log-probabilities of a picture's codes.", OUTPUT_TENSORS, SCORE_FIELDS,
     .parts = {{&LLAMAGEN_VISION, llamagen_encode_for_score}, {&LLAMAGEN_TEXT, llamagen_score}},
     .params_size = sizeof(LlamaGenParams), .at_once = TOKEN_JOBS_AT_ONCE},
};

static bool recognises(const WeightFiles *files) {
    return weight_files_has(files, "cls_embedding.") || weight_files_has(files, GPT "cls_embedding.") ||
           weight_files_has(files, "decoder.conv_blocks.") || weight_files_has(files, VQ "decoder.conv_blocks.");
}

static const char *prefix_for(const char *name) {
    if (fnmatch("@(gpt_model|vq_model|ref_model|t5).*", name, FNM_EXTMATCH) == 0) return "";
    return fnmatch("@(encoder|decoder|quantize|quant_conv|post_quant_conv).*", name, FNM_EXTMATCH) == 0 ? VQ : GPT;
}

static const char *t5_prefix_for(const char *name) {
    (void)name;
    return T5_PREFIX;
}

// The two kinds of autoencoder have the same names and shapes, and only their files' names tell them apart.
static bool find_autoencoder(Model *model, LlamaGenConfig config, Error *error) {
    const char *own = config.reads_captions ? "t2i" : "c2i", *other = config.reads_captions ? "vq_*c2i*" : "vq_*t2i*";
    const char *folder = model->files->folder;
    const StoredTensor *codebook = tensor_index_find(&model->files->index, VQ "quantize.embedding.weight");
    if (codebook && fnmatch(other, basename(codebook->file), 0) == 0)
        return refuse(error, "%s is for the other kind of LlamaGen; this one needs vq_ds16_%s.pt", codebook->file, own);
    if (weight_files_has(model->files, VQ)) return true;
    OWNED_TEXT char *pattern = must_format("vq_ds+([0-9])_%s.@(pt|safetensors)", own);
    OWNED_JSON cJSON *names = folder_list(folder, pattern, error); // vq_ds16 sorts before vq_ds8
    if (!names || !names->child) return refuse(error, "%s has no autoencoder; put vq_ds16_%s.pt there", folder, own);
    OWNED_TEXT char *path = path_from(folder, names->child->valuestring);
    return model_add_companion(model, path, prefix_for, error);
}

static bool find_companions(Model *model, Error *error) {
    LlamaGenConfig config = llamagen_config(model);
    if (!config.has_transformer || model->files->listing) return true;
    if (!find_autoencoder(model, config, error)) return false;
    OWNED_TEXT char *t5 = path_from(model->files->folder, T5_FOLDER);
    return !config.reads_captions || !file_exists(t5) || model_add_companion(model, t5, t5_prefix_for, error);
}

static const char *lacks(const Model *model, Role role) {
    LlamaGenConfig config = llamagen_config(model);
    if (role != ROLE_TEXT) return NULL;
    if (!config.has_transformer) return "the checkpoint holds LlamaGen's autoencoder alone";
    bool needs_t5 = config.reads_captions && !weight_files_has(model->files, T5_PREFIX) && !model->files->listing;
    return needs_t5 ? "it needs google/flan-t5-xl in its folder, as " T5_FOLDER : NULL;
}

static void name_classes(cJSON *field) {
    cJSON *names = cJSON_AddArrayToObject(field, "names");
    OWNED_TEXT char *lines = must_copy(IMAGENET_NAMES);
    for (char *rest = lines, *line; (line = strtok_r(rest, "\n", &rest));)
        cJSON_AddItemToArray(names, cJSON_CreateString(line));
}

static void adapt_conditioning(LlamaGenConfig config, cJSON *description, const char *task) {
    vq_describe_side(description, task, config.patch, config.patch, MAX_CODES_ACROSS * config.patch);
    described_remove(description, task, config.reads_captions ? "class" : "prompt");
    if (config.reads_captions) return;
    described_remove(description, task, "control_tokens");
    described_remove(description, task, "truncate");
    cJSON *class = described_field(description, task, "class");
    json_set_number(class, "max", config.classes - 1);
    if (config.classes == IMAGENET_CLASSES) name_classes(class);
}

static void adapt(const Model *model, cJSON *description) {
    LlamaGenConfig config = llamagen_config(model);
    adapt_conditioning(config, description, "imagine");
    adapt_conditioning(config, description, "score");
    vq_describe_autoencoding(description, config.patch);
    if (config.reads_captions) return;
    const cJSON *imagine = json_get(json_get(description, "tasks"), "imagine");
    cJSON_DeleteItemFromArray((cJSON *)json_get(imagine, "roles"), 0); // a class needs no T5
}

static void read_defaults(const Model *model, cJSON *defaults) {
    LlamaGenConfig config = llamagen_config(model);
    cJSON *imagine = cJSON_AddObjectToObject(defaults, "imagine");
    if (config.reads_captions) {
        json_set_number(imagine, "cfg", 7.5);
        json_set_number(imagine, "top_k", config.is_original ? 1000 : 2000);
    } else {
        json_set_number(imagine, "cfg", config.is_original ? 4 : 2);
        json_set_number(imagine, "top_k", config.is_original ? 2000 : 0);
    }
}

static void describe_work(const Model *model, cJSON *description) {
    LlamaGenConfig config = llamagen_config(model);
    Stack gpt = stack_named(model, GPT "layers.");
    gpt.parameters += parameters_named(model, GPT "output.");
    TaskWork work = work_begin(description, "imagine", &gpt);
    OWNED_TEXT char *side = must_format("or(width, or(height, %d))", config.side);
    OWNED_TEXT char *tokens = must_format("%s * %s / %d", side, side, config.patch * config.patch);
    work_add_decoding(work, gpt, tokens, "1 + (cfg > 1)");
    work_add_float_flops(work, decoder_pixel_flops(model, VQ "decoder.", config.patch), "%s * %s", side, side);
    work_add_float_flops(work, 2 * parameters_named(model, T5_PREFIX "encoder.block."), "min(prompt / 4, %d)",
                         config.caption_slots);
}

const Family LLAMAGEN = {
    .name = "llamagen",
    .recognises = recognises,
    .tasks = TASKS,
    .task_count = COUNT_OF(TASKS),
    .describe_work = describe_work,
    .quantisable = {GPT "layers.*", GPT "output.*"},
    .lacks = lacks,
    .adapt = adapt,
    .read_defaults = read_defaults,
    .prefix_for = prefix_for,
    .find_companions = find_companions,
};
