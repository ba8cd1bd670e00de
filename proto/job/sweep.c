#include "proto/job/sweep.h"

#include "proto/job/job.h"

enum { MAX_SWEPT_NAMES = 16, MAX_SWEPT_VALUES = 1000 };

static bool is_list_of_texts(const cJSON *list) {
    const cJSON *value;
    cJSON_ArrayForEach (value, list)
        if (!cJSON_IsString(value)) return false;
    return cJSON_IsArray(list) && list->child;
}

bool sweep_check(const cJSON *sweep, Error *error) {
    if (!sweep->child || cJSON_GetArraySize(sweep) > MAX_SWEPT_NAMES)
        return refuse(error, "a sweep must have from 1 to %d names", MAX_SWEPT_NAMES);
    int count = 1;
    const cJSON *values;
    cJSON_ArrayForEach (values, sweep) {
        if (json_get(sweep, values->string) != values)
            return refuse(error, "%.60s is swept twice; give all its values at once", values->string);
        if (!is_list_of_texts(values) || cJSON_GetArraySize(values) > MAX_SWEPT_VALUES)
            return refuse(error, "the sweep of %.60s must have from 1 to %d values, each a text", values->string,
                          MAX_SWEPT_VALUES);
        count *= cJSON_GetArraySize(values);
        if (count > MAX_BATCH_JOBS)
            return refuse(error, "the sweep's settings pass the limit of %d jobs in a batch; split it", MAX_BATCH_JOBS);
    }
    return true;
}

int sweep_setting_count(const cJSON *sweep) {
    int count = 1;
    const cJSON *values;
    cJSON_ArrayForEach (values, sweep) count *= cJSON_GetArraySize(values);
    return count;
}

cJSON *sweep_setting(const cJSON *sweep, int number) {
    cJSON *setting = sweep ? cJSON_CreateObject() : NULL;
    int stride = sweep_setting_count(sweep);
    const cJSON *values;
    cJSON_ArrayForEach (values, sweep) {
        int count = cJSON_GetArraySize(values);
        stride /= count;
        json_set_copy(setting, values->string, cJSON_GetArrayItem(values, number / stride % count));
    }
    return setting;
}
