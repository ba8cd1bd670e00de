#include "workers/formats/adapters/peft_config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <math.h>
#include <pcre2.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CONFIG_BYTES = 16 << 20, MAX_PATTERNS = 8192, MAX_MATCH_STEPS = 10000 };

// A setting, with other values for the modules that match patterns. The first pattern that matches decides.
typedef struct {
    double usual; // 0 if the config has none
    const cJSON *patterns;
    pcre2_code **compiled;
    int count;
} Setting;

struct PeftConfig {
    char *path;
    cJSON *json;
    Setting rank, alpha;
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

#define MERGE_REMEDY "merge it into its base with PEFT's merge_and_unload(), and use the merged model"

// These change the forward pass, and most of them leave no tensor that would show it.
static const struct {
    const char *key, *name;
} VARIANTS[] = {
    {"use_dora", "DoRA"},
    {"use_qalora", "QA-LoRA"},
    {"alora_invocation_tokens", "activated LoRA"},
    {"use_bdlora", "block-diagonal LoRA"},
    {"arrow_config", "Arrow"},
    {"kasa_config", "KaSA"},
    {"monteclora_config", "MonteCLoRA"},
    {"lora_bias", "a bias in lora_B"},
    {"layer_replication", "replicated layers"},
    {"target_parameters", "LoRA on bare parameters"},
    {"trainable_token_indices", "trainable tokens"},
};

static bool is_set(const cJSON *value) {
    return value && !cJSON_IsNull(value) && !cJSON_IsFalse(value) && !(cJSON_IsArray(value) && !value->child);
}

static bool check_method(const PeftConfig *config, Error *error) {
    const char *method = json_text(config->json, "peft_type", "LORA");
    if (strcmp(method, "LORA") != 0)
        return refuse(error, "%s: its peft_type is %.40s, and only LORA is supported; " MERGE_REMEDY, config->path,
                      method);
    for (int i = 0; i < COUNT_OF(VARIANTS); i++)
        if (is_set(json_get(config->json, VARIANTS[i].key)))
            return refuse(error, "%s: %s (%s) is not supported; " MERGE_REMEDY, config->path, VARIANTS[i].name,
                          VARIANTS[i].key);
    const char *start = json_text(config->json, "init_lora_weights", "");
    return fnmatch("@(pissa*|olora|corda|loftq|lora_ga|astra)", start, FNM_EXTMATCH | FNM_CASEFOLD) != 0 ||
           refuse(error,
                  "%s: it was initialised with %.40s, which changes the base's weights too; save it as a plain LoRA "
                  "with path_initial_model_for_weight_conversion, or " MERGE_REMEDY,
                  config->path, start);
}

static bool is_finite_number(const cJSON *value) {
    return cJSON_IsNumber(value) && isfinite((float)value->valuedouble);
}

// As in PEFT, a pattern must match the end of a module's name, from a dot on.
static pcre2_code *compile_pattern(const char *pattern) {
    OWNED_TEXT char *whole = must_format("(.*\\.)?(%s)$", pattern);
    int status;
    PCRE2_SIZE offset;
    return pcre2_compile((PCRE2_SPTR)whole, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED, &status, &offset, NULL);
}

static bool read_setting(PeftConfig *config, Setting *setting, const char *key, const char *patterns_key,
                         Error *error) {
    const cJSON *usual = json_get(config->json, key), *pattern;
    if (usual && !is_finite_number(usual)) return refuse(error, "%s: %s must be a number", config->path, key);
    *setting = (Setting){usual ? usual->valuedouble : 0, .patterns = json_get(config->json, patterns_key)};
    int count = cJSON_GetArraySize(setting->patterns);
    if ((is_set(setting->patterns) && !cJSON_IsObject(setting->patterns)) || count > MAX_PATTERNS)
        return refuse(error, "%s: %s must map at most %d patterns to numbers", config->path, patterns_key,
                      MAX_PATTERNS);
    setting->compiled = must_alloc(sizeof(pcre2_code *) * count);
    cJSON_ArrayForEach (pattern, setting->patterns)
        if (!is_finite_number(pattern) || !(setting->compiled[setting->count++] = compile_pattern(pattern->string)))
            return refuse(error, "%s: in %s, \"%.200s\" must be a regular expression with a number", config->path,
                          patterns_key, pattern->string);
    return true;
}

static bool read_config(PeftConfig *config, Error *error) {
    config->json = json_read_object(config->path, MAX_CONFIG_BYTES, error);
    if (!config->json || !check_method(config, error)) return false;
    if (!json_get(config->json, "lora_alpha"))
        return refuse(error, "%s lacks lora_alpha; add the one that the adapter was trained with", config->path);
    config->match = pcre2_match_data_create(1, NULL);
    config->limits = pcre2_match_context_create(NULL);
    if (!config->match || !config->limits) return error_out_of_memory(error, "an adapter's patterns", 1);
    pcre2_set_match_limit(config->limits, MAX_MATCH_STEPS);
    return read_setting(config, &config->rank, "r", "rank_pattern", error) &&
           read_setting(config, &config->alpha, "lora_alpha", "alpha_pattern", error);
}

PeftConfig *peft_config_read(const char *path, Error *error) {
    PeftConfig *config = must_alloc(sizeof *config);
    config->path = must_copy(path);
    if (!read_config(config, error)) peft_config_free(&config);
    return config;
}

static void free_setting(Setting *setting) {
    for (int i = 0; i < setting->count; i++) pcre2_code_free(setting->compiled[i]);
    free((void *)setting->compiled);
}

void peft_config_free(PeftConfig **config) {
    if (!*config) return;
    free_setting(&(*config)->rank);
    free_setting(&(*config)->alpha);
    pcre2_match_data_free((*config)->match);
    pcre2_match_context_free((*config)->limits);
    cJSON_Delete((*config)->json);
    free((*config)->path);
    free(*config);
    *config = NULL;
}

static double value_for(const PeftConfig *config, const Setting *setting, const char *module, Error *error) {
    const cJSON *pattern = setting->count ? setting->patterns->child : NULL;
    for (int i = 0; pattern; i++, pattern = pattern->next) {
        int status = pcre2_match(setting->compiled[i], (PCRE2_SPTR)module, PCRE2_ZERO_TERMINATED, 0, 0, config->match,
                                 config->limits);
        if (status >= 0) return pattern->valuedouble;
        if (status == PCRE2_ERROR_NOMATCH) continue;
        refuse(error, "%s: the pattern \"%.200s\" takes too long to match; simplify it", config->path, pattern->string);
        break;
    }
    return setting->usual;
}

bool peft_config_scale(const PeftConfig *config, const char *module, int rank, float *scale, Error *error) {
    double stated = value_for(config, &config->rank, module, error);
    if (stated != 0 && stated != rank)
        return refuse(error,
                      "%s gives %.200s rank %g, but its tensors have rank %d; use the config that came with them",
                      config->path, module, stated, rank);
    double alpha = value_for(config, &config->alpha, module, error);
    *scale = (float)(alpha / (json_flag(config->json, "use_rslora") ? sqrt(rank) : rank));
    return error->kind == ERROR_NONE;
}

bool peft_config_saves(const PeftConfig *config, const char *module) {
    OWNED_TEXT char *dotted = must_format("%s.", module);
    const cJSON *names = json_get(config->json, "modules_to_save"), *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *part = cJSON_IsString(name) ? must_format("%s.", name->valuestring) : NULL;
        if (part && strstr(dotted, part)) return true;
    }
    return false;
}

const char *peft_config_base(const PeftConfig *config) {
    const char *base = json_text(config->json, "base_model_name_or_path", "");
    return *base ? base : NULL;
}
