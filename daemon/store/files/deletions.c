#include "daemon/store/files/deletions.h"

#include "proto/util/file.h"

void deletions_add(Database *db, const char *folder, const char *name) {
    db_run(db, "INSERT INTO deletions VALUES (?, ?)", ARGS(TEXT(folder), TEXT(name)));
}

int64_t deletions_count(Database *db) {
    return db_int(db, "SELECT count(*) FROM deletions", NULL);
}

// An input may have been uploaded again since it was added.
void deletions_unlink(const Store *store) {
    OWNED_JSON cJSON *files =
        db_rows(store->db, "SELECT folder, name FROM deletions WHERE name NOT IN (SELECT file FROM uploads)", NULL);
    const cJSON *file;
    cJSON_ArrayForEach (file, files) {
        OWNED_TEXT char *path =
            must_format("%s/%s/%s", store->folder, json_text(file, "folder", ""), json_text(file, "name", ""));
        store_unlink(path);
    }
}

static bool sync_folders(const Store *store, Error *error) {
    OWNED_JSON cJSON *rows = db_rows(store->db, "SELECT DISTINCT folder FROM deletions", NULL);
    const cJSON *row;
    cJSON_ArrayForEach (row, rows) {
        OWNED_TEXT char *path = path_from(store->folder, json_text(row, "folder", ""));
        if (folder_exists(path) && !folder_sync(path, error)) break;
    }
    return db_finish(store->db, error) && !row;
}

static void forget_all(Database *db, void *context) {
    (void)context;
    db_run(db, "DELETE FROM deletions", NULL);
}

bool deletions_finish(Store *store, Error *error) {
    if (deletions_count(store->db) == 0) return db_finish(store->db, error);
    if (!group_commit_wait(&store->commits, error)) return false;
    deletions_unlink(store);
    return sync_folders(store, error) && store_change(store, STORE_MAY_USE_RESERVE, forget_all, NULL, error);
}
