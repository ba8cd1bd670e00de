#include "workers/layers/ddpm.h"

#include <math.h>

void ddpm_space_evenly(DdpmSchedule *schedule, int count) {
    schedule->count = count;
    double place = 0; // summed and not multiplied, and rounded half to even: both decide some timesteps
    for (int i = 0; i < count; i++) {
        schedule->timesteps[i] = (int32_t)nearbyint(place);
        place += (DDPM_TRAINING_STEPS - 1.0) / (count - 1);
    }
}

static double signal_left(int timestep) {
    double amplitude = cos(((double)timestep / DDPM_TRAINING_STEPS + 0.008) / 1.008 * M_PI / 2);
    return amplitude * amplitude;
}

void ddpm_derive_steps(DdpmSchedule *schedule) {
    double kept = 1, kept_before = 1;
    for (int i = 0, timestep = 0; i < schedule->count; i++) {
        for (; timestep <= schedule->timesteps[i]; timestep++)
            kept *= 1 - fmin(1 - signal_left(timestep + 1) / signal_left(timestep), 0.999);
        double beta = 1 - kept / kept_before, a = 1 / sqrt(1 - beta);
        schedule->steps[i] = (DdpmStep){a, a * beta / sqrt(1 - kept), beta, beta * (1 - kept_before) / (1 - kept)};
        kept_before = kept;
    }
    schedule->steps[0].beta_low = schedule->steps[1].beta_low; // its own is zero
}
