#include "workers/formats/checkpoint.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "proto/file.h"
#include "proto/json.h"
#include "proto/text.h"

#define SHARD_INDEX "model.safetensors.index.json"
// Not every file: people save their results beside a model.
#define LOADED_FILES "@(*.safetensors|*.index.json|*config.json|tokenizer.json|vocab.json|merges.txt)"

static bool map_descriptor(MappedFile *file, int descriptor, Error *error) {
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return refuse(error, "%s is not a regular file", file->path);
    if (status.st_size == 0) return refuse(error, "%s is empty; download or copy it again", file->path);
    void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (bytes == MAP_FAILED) return fault(error, "cannot map %s: %s", file->path, strerror(errno));
    file->bytes = bytes;
    file->size = (size_t)status.st_size;
    return true;
}

static bool add_file(Checkpoint *checkpoint, const char *name, Error *error) {
    checkpoint->files = must_resize(checkpoint->files, (size_t)checkpoint->file_count + 1, sizeof(MappedFile));
    MappedFile *file = &checkpoint->files[checkpoint->file_count++];
    *file = (MappedFile){.path = must_format("%s/%s", checkpoint->folder, name)};
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return refuse(error, "cannot read %s: %s", file->path, strerror(errno));
    bool mapped = map_descriptor(file, descriptor, error);
    close(descriptor);
    return mapped && safetensors_index(&checkpoint->index, file->bytes, file->size, file->path, error);
}

static bool add_shards(Checkpoint *checkpoint, const char *index_path, Error *error) {
    OWNED_JSON cJSON *index = json_read_object(index_path, MAX_CONFIG_BYTES, error);
    if (!index) return false;
    const cJSON *map = json_get(index, "weight_map"), *entry;
    if (!cJSON_IsObject(map) || !map->child) return refuse(error, "%s has no weight_map", index_path);
    OWNED_JSON cJSON *added = cJSON_CreateArray();
    cJSON_ArrayForEach (entry, map) {
        const char *shard = cJSON_GetStringValue(entry);
        if (!shard || strchr(shard, '/'))
            return refuse(error, "%s must place tensor %s in a file of its own folder", index_path, entry->string);
        if (!json_lists(added, shard)) {
            cJSON_AddItemToArray(added, cJSON_CreateString(shard));
            if (!add_file(checkpoint, shard, error)) return false;
        }
        if (!tensor_index_find(&checkpoint->index, entry->string))
            return refuse(error, "%s/%s lacks tensor %s, which " SHARD_INDEX " places there", checkpoint->folder, shard,
                          entry->string);
    }
    return true;
}

// The folder's entries that match, hidden ones aside, in order.
static cJSON *list_folder(const char *folder, const char *pattern, Error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0) {
        if (errno == ENOTDIR)
            refuse(error, "%s is a file; give the model's folder", folder);
        else
            refuse(error, "cannot read the model folder %s: %s", folder, strerror(errno));
        return NULL;
    }
    cJSON *names = cJSON_CreateArray();
    for (int i = 0; i < count; i++) {
        if (fnmatch(pattern, entries[i]->d_name, FNM_PERIOD | FNM_EXTMATCH) == 0)
            cJSON_AddItemToArray(names, cJSON_CreateString(entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return names;
}

static bool add_every_file(Checkpoint *checkpoint, Error *error) {
    OWNED_JSON cJSON *names = list_folder(checkpoint->folder, "*.safetensors", error);
    if (!names) return false;
    const cJSON *name;
    cJSON_ArrayForEach (name, names)
        if (!add_file(checkpoint, name->valuestring, error)) return false;
    return checkpoint->file_count > 0 ||
           refuse(error, "%s has no model.safetensors, nor any other *.safetensors file", checkpoint->folder);
}

Checkpoint *checkpoint_open(const char *folder, Error *error) {
    Checkpoint *checkpoint = must_alloc(sizeof *checkpoint);
    checkpoint->folder = must_copy(folder);
    OWNED_TEXT char *index_path = must_format("%s/" SHARD_INDEX, folder);
    if (!(file_exists(index_path) ? add_shards(checkpoint, index_path, error) : add_every_file(checkpoint, error)))
        checkpoint_close(&checkpoint);
    return checkpoint;
}

void checkpoint_close(Checkpoint **checkpoint) {
    Checkpoint *closed = *checkpoint;
    if (!closed) return;
    tensor_index_clear(&closed->index);
    for (int i = 0; i < closed->file_count; i++) {
        MappedFile *file = &closed->files[i];
        if (file->bytes && munmap((void *)file->bytes, file->size) != 0)
            log_line("cannot unmap %s: %s", file->path, strerror(errno));
        free(file->path);
    }
    free(closed->files);
    free(closed->folder);
    free(closed);
    *checkpoint = NULL;
}

size_t checkpoint_parameters(const Checkpoint *checkpoint, const char *prefix) {
    size_t count = 0;
    for (int i = 0; i < checkpoint->index.count; i++)
        if (text_starts_with(checkpoint->index.tensors[i].name, prefix))
            count += shape_count(checkpoint->index.tensors[i].shape);
    return count;
}

static uint64_t hash_text(uint64_t hash, const char *text) {
    return XXH3_64bits_withSeed(text, strlen(text), hash);
}

char *checkpoint_fingerprint(const Checkpoint *checkpoint) {
    enum { SAMPLED_TENSORS = 64, SAMPLED_BYTES = 1024 }; // each sample is a disk seek when the file is not cached
    const TensorIndex *index = &checkpoint->index;
    uint64_t hash = 0;
    for (int i = 0; i < index->count; i++) {
        const StoredTensor *tensor = &index->tensors[i];
        OWNED_TEXT char *shape = shape_text(tensor->shape);
        hash = hash_text(hash_text(hash_text(hash, tensor->name), tensor->type_name), shape);
        size_t size = shape_count(tensor->shape) * dtype_size(tensor->type);
        if (i % ceil_div(index->count, SAMPLED_TENSORS) == 0)
            hash = XXH3_64bits_withSeed(tensor->data, size < SAMPLED_BYTES ? size : SAMPLED_BYTES, hash);
    }
    return must_format("%016" PRIx64, hash);
}

char *folder_revision(const char *folder, Error *error) {
    OWNED_JSON cJSON *names = list_folder(folder, LOADED_FILES, error);
    if (!names) return NULL;
    uint64_t hash = 0;
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = must_format("%s/%s", folder, name->valuestring);
        struct stat status;
        if (stat(path, &status) != 0) continue; // a broken link is reported by whatever needs the file
        int64_t facts[] = {(int64_t)status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
        hash = XXH3_64bits_withSeed(facts, sizeof facts, hash_text(hash, path));
    }
    return must_format("%016" PRIx64, hash);
}
