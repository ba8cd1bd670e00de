#include "workers/formats/weights/training/folders.h"

#include <fnmatch.h>
#include <string.h>

#include "proto/settings/models.h"
#include "proto/util/file.h"
#include "proto/util/json.h"

enum { MAX_TAG_BYTES = 1024 };

static bool has_file(const char *folder, const char *pattern) {
    OWNED_JSON cJSON *names = folder_list(folder, pattern, &(Error){0});
    return names && names->child;
}

bool training_check_whole(const char *folder, const char *name, Error *error) {
    if (fnmatch("*[_-]model_states.pt", name, 0) != 0) return true;
    OWNED_TEXT char *path = path_from(folder, name), *step = folder_of(path), *run = folder_of(step);
    if (has_file(step, "zero_pp_rank_*_model_states.pt"))
        return refuse(error,
                      "%s holds weights that ZeRO-3 has partitioned; join them with the script that DeepSpeed saved, "
                      "`python zero_to_fp32.py . OUT --tag %s` in %s, and add OUT",
                      step, basename(step), run);
    if (has_file(step, "@(mp_rank_!(00)_model_states.pt|layer_*model_states.pt)"))
        return refuse(error,
                      "%s holds weights that are split by tensor, pipeline or expert parallelism; have the trainer "
                      "export the whole model",
                      step);
    return true;
}

static char *follow_latest(const char *folder, const char *latest, Error *error) {
    size_t size;
    OWNED_TEXT char *tag = file_read(latest, MAX_TAG_BYTES, &size, error);
    if (!tag) return NULL;
    tag[strcspn(tag, "\r\n")] = '\0';
    OWNED_TEXT char *step = path_from(folder, tag);
    if (path_stays_inside(tag) && folder_exists(step)) return must_format("%s/mp_rank_00_model_states.pt", tag);
    refuse(error, "%s names \"%.100s\", which is no folder beside it; give the folder of one step", latest, tag);
    return NULL;
}

char *training_find_weights(const char *folder, Error *error) {
    OWNED_TEXT char *latest = path_from(folder, DEEPSPEED_LATEST_FILE);
    if (file_exists(latest) && !folder_exists(latest)) return follow_latest(folder, latest, error);
    if (has_file(folder, "*.distcp"))
        refuse(error,
               "%s is a sharded checkpoint of torch.distributed; join it with `python -m "
               "torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER OUT.pt`, and add OUT.pt",
               folder);
    return NULL;
}
