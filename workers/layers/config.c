#include "workers/layers/config.h"

int config_size(Config config, const char *key, int fallback) {
    int value = json_get(config.json, key) ? json_int(config.json, key, 0) : fallback;
    if (value >= 1 && value <= MAX_CONFIG_SIZE) return value;
    refuse(config.error, "%s%s must be a whole number from 1 to %d", config.name, key, MAX_CONFIG_SIZE);
    return 1;
}

double config_positive(Config config, const char *key, double fallback) {
    double value = json_get(config.json, key) ? json_number(config.json, key, 0) : fallback;
    if (!(value > 0 && value < 1e30)) refuse(config.error, "%s%s must be a positive number", config.name, key);
    return value;
}

int agreed_size(Config config, const char *key, int stored, const char *tensors) {
    int stated = config_size(config, key, stored);
    if (stated != stored)
        refuse(config.error, "%s%s is %d, but %s has %d; use the config that came with the weights", config.name, key,
               stated, tensors, stored);
    return stored;
}
