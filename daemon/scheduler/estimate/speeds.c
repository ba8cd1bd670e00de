#include "daemon/scheduler/estimate/speeds.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/job/precision.h"
#include "proto/settings/environment.h"
#include "proto/util/file.h"

enum { MAX_KINDS = 500, MAX_FILE_BYTES = 1 << 20 };

// The weight that earlier jobs keep, each time that another ends.
#define DECAY 0.7
// Memory bandwidth grows more slowly than the number of cores.
#define CORE_BYTES_A_SECOND 18e9
#define BANDWIDTH_EXPONENT 0.6
// What each further job in a step adds to the time of reading the weights, beyond its arithmetic.
#define SHARING_COST 0.12

// What one core does in whole jobs, in GFLOP/s. The figures for AMX, AVX-VNNI and Arm are from their makers' peaks.
typedef struct {
    const char *kernels;
    double f32, bf16, integer;
} CoreSpeed;

static const CoreSpeed CORE_SPEEDS[] = {
    {"amx", 90, 350, 550},   {"avx512bf16", 120, 230, 380}, {"avx512vnni", 80, 80, 200},
    {"avx512", 80, 80, 120}, {"avxvnni", 80, 80, 200},      {"avx2", 75, 80, 140},
    {"neondot", 30, 30, 90}, {"neon", 20, 20, 30},          {"portable", 10, 10, 10},
};

// A set that is not listed, such as a GPU's, gets speeds that mean nothing until they have been corrected.
static const CoreSpeed UNKNOWN_SPEED = {NULL, 100, 100, 100};

static const CoreSpeed *core_speed(const char *kernels) {
    for (int i = 0; i < COUNT_OF(CORE_SPEEDS); i++)
        if (strcmp(CORE_SPEEDS[i].kernels, kernels) == 0) return &CORE_SPEEDS[i];
    return &UNKNOWN_SPEED;
}

static double guess(JobKind kind, Work work, const Node *node, double at_once) {
    const CoreSpeed *core = core_speed(kind.kernels);
    Precision precision = precision_named(kind.precision);
    double cores = max_int(node->threads, 1), floats = precision == PRECISION_F32 ? core->f32 : core->bf16;
    double gemms = precision == PRECISION_INT8 || precision == PRECISION_INT4 ? core->integer : floats;
    bool shares_reads = json_flag(json_get(kind.task, "work"), "shares_reads");
    double read_share = shares_reads ? (1 + SHARING_COST * (at_once - 1)) / at_once : 1;
    return (work.flops / gemms + work.float_flops / floats) / (1e9 * cores) +
           work.bytes * read_share / (CORE_BYTES_A_SECOND * pow(cores, BANDWIDTH_EXPONENT));
}

static char *file_path(void) {
    return user_path("XDG_CACHE_HOME", ".cache", "latentd/speeds.json");
}

// A file that is missing or damaged only means starting from the first guess.
static void load(Speeds *speeds) {
    OWNED_TEXT char *path = file_path();
    cJSON *kinds = path ? json_read_object(path, MAX_FILE_BYTES, &(Error){0}) : NULL;
    if (kinds) {
        cJSON_Delete(speeds->kinds);
        speeds->kinds = kinds;
    }
    if (!speeds->kinds) speeds->kinds = cJSON_CreateObject();
}

// It is not synced, since the daemon must not wait for the disk. If it cannot be written, this daemon still remembers.
static void save(const Speeds *speeds) {
    OWNED_TEXT char *path = file_path(), *folder = path ? folder_of(path) : NULL;
    if (!path || !folder_make(folder, 0777, &(Error){0})) return;
    OWNED_TEXT char *temporary = must_format("%s.%d", path, getpid()), *text = cJSON_Print(speeds->kinds);
    FILE *file = fopen(temporary, "we");
    if (!file) return;
    bool is_written = fputs(text, file) >= 0;
    if (fclose(file) != 0 || !is_written || rename(temporary, path) != 0) unlink(temporary);
}

void speeds_release(Speeds *speeds) {
    json_free(&speeds->kinds);
}

static char *name_of(JobKind kind) {
    return must_format("%s %s %s %s", json_text(json_get(kind.task, "work"), "shape", ""), kind.task->string,
                       kind.precision, kind.kernels);
}

// NULL if no job of that kind has been measured.
static const cJSON *find(Speeds *speeds, JobKind kind) {
    if (!speeds->kinds) load(speeds);
    OWNED_TEXT char *name = name_of(kind);
    const cJSON *entry = json_get(speeds->kinds, name);
    double factor = json_number(entry, "measured", 0) / json_number(entry, "guessed", 0);
    return isfinite(factor) && factor > 0 ? entry : NULL;
}

bool speeds_are_measured(Speeds *speeds, JobKind kind) {
    return find(speeds, kind) != NULL;
}

double speeds_seconds(Speeds *speeds, JobKind kind, Work work, const Node *node, double at_once) {
    const cJSON *entry = find(speeds, kind);
    if (!entry && core_speed(kind.kernels) == &UNKNOWN_SPEED) return NAN;
    return guess(kind, work, node, at_once) * json_number(entry, "measured", 1) / json_number(entry, "guessed", 1);
}

// Sums of seconds are kept, so a long job counts for more than a short one.
void speeds_record(Speeds *speeds, JobKind kind, Work work, const Node *node, double at_once, double seconds) {
    load(speeds); // another daemon may have added to it
    const cJSON *earlier = find(speeds, kind);
    cJSON *entry = cJSON_CreateObject();
    json_set_number(entry, "guessed", DECAY * json_number(earlier, "guessed", 0) + guess(kind, work, node, at_once));
    json_set_number(entry, "measured", DECAY * json_number(earlier, "measured", 0) + seconds / at_once);
    OWNED_TEXT char *name = name_of(kind);
    cJSON_DeleteItemFromObjectCaseSensitive(speeds->kinds, name);
    cJSON_AddItemToObject(speeds->kinds, name, entry);
    if (cJSON_GetArraySize(speeds->kinds) > MAX_KINDS) cJSON_DeleteItemFromArray(speeds->kinds, 0);
    save(speeds);
}
