#include "workers/kernels/cuda/profile.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/settings/environment.h"

enum { MAX_LAUNCHES = 1024 };

typedef struct {
    const char *name;
    int sizes[3];
} Launch;

struct Profile {
    FILE *file;
    cudaStream_t stream;
    Launch launches[MAX_LAUNCHES];
    cudaEvent_t events[MAX_LAUNCHES + 1]; // before each launch, and after the last
    int count;
};

Profile *profile_open(cudaStream_t stream) {
    const char *folder = environment_setting("LATENT_GPU_PROFILE");
    if (!folder) return NULL;
    OWNED_TEXT char *path = must_format("%s/%d", folder, getpid());
    FILE *file = fopen(path, "ae");
    if (!file) {
        log_line("cannot write the profile %s: %s", path, strerror(errno));
        return NULL;
    }
    Profile *profile = must_alloc(sizeof *profile);
    profile->file = file;
    profile->stream = stream;
    for (int i = 0; i < COUNT_OF(profile->events); i++) MUST(CUDA(cudaEventCreate, &profile->events[i]));
    return profile;
}

void profile_close(Profile *profile) {
    if (!profile) return;
    for (int i = 0; i < COUNT_OF(profile->events); i++) MUST(CUDA(cudaEventDestroy, profile->events[i]));
    if (ferror(profile->file) | fclose(profile->file)) log_line("a part of the profile could not be written");
    free(profile);
}

void profile_launch(Profile *profile, const char *name, int a, int b, int c) {
    if (!profile) return;
    if (profile->count == MAX_LAUNCHES) profile_write(profile);
    MUST(CUDA(cudaEventRecord, profile->events[profile->count], profile->stream));
    profile->launches[profile->count++] = (Launch){name, {a, b, c}};
}

void profile_write(Profile *profile) {
    if (!profile) return;
    MUST(CUDA(cudaEventRecord, profile->events[profile->count], profile->stream));
    MUST(CUDA(cudaStreamSynchronize, profile->stream));
    for (int i = 0; i < profile->count; i++) {
        const Launch *launch = &profile->launches[i];
        float milliseconds;
        MUST(CUDA(cudaEventElapsedTime, &milliseconds, profile->events[i], profile->events[i + 1]));
        fprintf(profile->file, "%s %d %d %d %.3f\n", launch->name, launch->sizes[0], launch->sizes[1], launch->sizes[2],
                1000 * milliseconds);
    }
    fflush(profile->file);
    profile->count = 0;
}
