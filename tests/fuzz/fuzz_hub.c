// What `latent pull` reads before any weights: the hub's answers as {revision, tree}, a shard index as `index`, the
// patterns of --files as `files`, and the cache's ledger as `ledger`.
#include <string.h>

#include "client/hub/ledger.h"
#include "client/hub/selection.h"
#include "proto/util/text.h"
#include "tests/fuzz/support.h"

static const cJSON *input;

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name for it
cJSON *__wrap_hub_get_json(Hub *hub, const char *url, char **next, Error *error) {
    (void)hub;
    if (next) *next = NULL;
    cJSON *answer = cJSON_Duplicate(json_get(input, strstr(url, "/tree/") ? "tree" : "revision"), true);
    if (!answer) refuse(error, "there is no such page");
    return answer;
}

static void select_files(StringList *paths, const Repository *repository, const char *folder) {
    Error error = {0};
    OWNED_TEXT char *index = selection_find_index(repository, folder);
    outcome(index ? select_shards(paths, repository, folder, index, json_get(input, "index"), &error)
                  : select_weights(paths, repository, folder, &error),
            &error);
    select_small_files(paths, repository, folder);
}

// A file that passes the check is written to the cache under both of these names.
static void check_file(const Repository *repository, const Hub *hub, const RepositoryFile *file) {
    Error error = {0};
    assert(file);
    if (!outcome(repository_check_file(repository, file, &error), &error)) return;
    OWNED_TEXT char *snapshot = repository_snapshot(repository, file->path), *folder = must_format("%s/", snapshot);
    OWNED_TEXT char *url = repository_url(repository, hub, file->path);
    assert(!strstr(folder, "/../") && !strpbrk(file->etag, "./") && !strpbrk(url, " ?#\r\n"));
}

static void read_repository(void) {
    Error error = {0};
    Hub hub = {.endpoint = "https://hub.example"};
    Repository repository;
    if (outcome(repository_open(&repository, &hub, "org/name", "main", &error), &error)) {
        OWNED_STRINGS StringList paths = {0};
        select_files(&paths, &repository, "");
        select_files(&paths, &repository, "vae/");
        outcome(select_by_patterns(&paths, &repository, json_text(input, "files", ""), &error), &error);
        select_autoencoder(&paths, &repository);
        for (int i = 0; i < paths.count; i++)
            check_file(&repository, &hub, repository_find(&repository, paths.items[i]));
        assert(!repository.licence || !strpbrk(repository.licence, "\x1b\r\n"));
    }
    repository_release(&repository);
}

static void read_ledger(const char *ledger) {
    OWNED_STRINGS StringList folders = ledger_models_folders(ledger);
    if (ledger_has_file(ledger, "cache", "cache/blobs/a" INCOMPLETE_SUFFIX)) assert(strstr(ledger, "started blobs/a"));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    OWNED_JSON cJSON *object = input_object(bytes, size);
    input = object;
    read_repository();
    read_ledger(json_text(input, "ledger", NULL));
    return 0;
}
