#include "client/hub/catalogue.h"

#include <string.h>
#include <strings.h>

#include "proto/util/spelling.h"
#include "proto/util/text.h"

#define S_LAB "S-Lab 1.0, non-commercial"
#define APACHE "Apache-2.0"
#define CHAMELEON "Chameleon, research only"
#define BREEZE "BreezeBlue, non-commercial, and so is the sound that it makes"
#define LLAMAGEN "MIT (of its code)"

// A size includes the base and the components. A size with ~ is estimated from the number of parameters.
const CatalogueEntry CATALOGUE[] = {
    {"harmon-0.5b", "wusize/Harmon-0_5B", "harmon", "1.8 GB", S_LAB, "draws and reads pictures", .file = NULL},
    {"harmon-1.5b", "wusize/Harmon-1_5B", "harmon", "5.6 GB", S_LAB, "the same, larger", .file = NULL},
    {"harmon-1.5b-o", "wusize/harmon", "harmon", "~9 GB", S_LAB, "the same, tuned further", .file = "harmon_1.5b-o.pth",
     .base = "qwen2.5-1.5b"},
    {"harmon-visual", "gatilin/harmon_0_5b_visual_mar_codec", "harmon", "0.6 GB", S_LAB, "only reconstructs",
     .file = NULL},
    {"smolvlm", "HuggingFaceTB/SmolVLM-256M-Instruct", "smolvlm", "0.5 GB", APACHE, "answers about pictures",
     .file = NULL},
    {"sd-vae", "stabilityai/sd-vae-ft-mse", "vae", "0.3 GB", "MIT", "encodes, decodes pictures", .file = NULL},
    {"smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct", "llama", "0.3 GB", APACHE, "answers in text", .file = NULL},
    {"qwen2.5-0.5b", "Qwen/Qwen2.5-0.5B-Instruct", "llama", "1.0 GB", APACHE, "answers in text", .file = NULL},
    {"qwen2.5-1.5b", "Qwen/Qwen2.5-1.5B-Instruct", "llama", "3.1 GB", APACHE, "answers in text", .file = NULL},
    {"llamagen-b", "FoundationVision/LlamaGen", "llamagen", "0.7 GB", LLAMAGEN, "draws ImageNet's classes",
     .file = "c2i_B_256.pt"},
    {"llamagen-xl", "FoundationVision/LlamaGen", "llamagen", "~3.4 GB", LLAMAGEN, "the same, larger",
     .file = "c2i_XL_384.pt"},
    {"llamagen-t2i", "peizesun/llamagen_t2i", "llamagen", "~15 GB", LLAMAGEN, "draws captions",
     .file = "t2i_XL_stage2_512.pt"},
    {"anole-7b", "leloy/Anole-7b-v0.1-hf", "chameleon", "14 GB", CHAMELEON, "mixes text and pictures", .file = NULL},
    {"bagel-7b", "ByteDance-Seed/BAGEL-7B-MoT", "bagel", "29 GB", APACHE, "draws, edits and thinks", .file = NULL},
    {"breeze-tts", "BreezeBlue/Breeze-TTS-2", "breeze", "7.6 GB", BREEZE, "speaks", .file = NULL},
    {"breeze-tts-4bit", "mlx-community/Breeze-TTS-2-mlx-4bit", "breeze", "3.0 GB", BREEZE, "the same, quantised",
     .file = NULL},
    {0},
};

const Component COMPONENTS[COMPONENT_COUNT] = {
    {"FoundationVision/LlamaGen", "vq_ds16_c2i.pt", "", "put vq_ds16_c2i.pt there"},
    {"peizesun/llamagen_t2i", "vq_ds16_t2i.pt", "", "put vq_ds16_t2i.pt there"},
    {"google/flan-t5-xl", NULL, "t5-ckpt/flan-t5-xl/", "needs google/flan-t5-xl"},
    {"Qwen/Qwen3-TTS-Tokenizer-12Hz", NULL, "audio_tokenizer/", "put Qwen/Qwen3-TTS-Tokenizer-12Hz there"},
};

const CatalogueEntry *catalogue_named(const char *name) {
    for (const CatalogueEntry *entry = CATALOGUE; entry->name; entry++)
        if (strcasecmp(name, entry->name) == 0) return entry;
    return NULL;
}

const CatalogueEntry *catalogue_near(const char *name) {
    Suggestion suggestion = {.typed = name};
    for (const CatalogueEntry *entry = CATALOGUE; entry->name; entry++) suggestion_consider(&suggestion, entry->name);
    return suggestion.name ? catalogue_named(suggestion.name) : NULL;
}

// A name that is only like an entry's was more probably meant for the installed model that the error suggests.
void catalogue_offer(const char *name, Error *error) {
    const CatalogueEntry *entry = strchr(name, '/') ? catalogue_in_repository(name) : catalogue_named(name);
    if (!entry && !strstr(error->text, "did you mean")) entry = catalogue_near(name);
    if (!entry || strcmp(error->field, "model") != 0) return;
    *error = (Error){0};
    refuse(error, "there is no model \"%.200s\" yet; `latent pull %s` fetches %s (%s, %s)", name, entry->name,
           entry->repository, entry->size, entry->licence);
}

const CatalogueEntry *catalogue_in_repository(const char *repository) {
    for (const CatalogueEntry *entry = CATALOGUE; entry->name; entry++)
        if (strcasecmp(repository, entry->repository) == 0) return entry;
    return NULL;
}

char *catalogue_names_among(const StringList *files) {
    char *names = NULL;
    for (const CatalogueEntry *entry = CATALOGUE; entry->name; entry++)
        if (entry->file && string_list_has(files, entry->file)) text_list_add(&names, entry->name);
    return names;
}

const CatalogueEntry *catalogue_among(const StringList *files) {
    OWNED_TEXT char *names = catalogue_names_among(files);
    return names ? catalogue_named(names) : NULL;
}
