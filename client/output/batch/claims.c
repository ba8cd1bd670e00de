#include "client/output/batch/claims.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/util/file.h"

typedef struct {
    char *name, *contents;
    int row, sample; // -1 for a file that is no job's
} Claim;

static int compare_names(const void *a, const void *b) {
    return strcmp(((const Claim *)a)->name, ((const Claim *)b)->name);
}

static void claim_free(void *claim) {
    free(((Claim *)claim)->name);
    free(((Claim *)claim)->contents);
    free(claim);
}

static bool check_path(const char *folder, const char *name, Error *error) {
    for (const char *end = strchrnul(name, '/');; end = strchrnul(end + 1, '/')) {
        OWNED_TEXT char *part = must_format("%.*s", (int)(end - name), name), *path = path_from(folder, part);
        struct stat status;
        if (lstat(path, &status) != 0)
            return errno == ENOENT || refuse(error, "cannot write %.400s: %s", path, strerror(errno));
        if (S_ISLNK(status.st_mode))
            return refuse(
                error, "%s is a symbolic link, which could lead out of the folder; remove it, or give another folder",
                path);
        if (!*end)
            return S_ISREG(status.st_mode) || refuse(error, "%s is there already, and is not a file; move it", path);
    }
}

static bool refuse_collision(const Claim *earlier, const Claim *claim, Error *error) {
    if (earlier->row < 0 || (earlier->row == claim->row && earlier->sample == claim->sample))
        return refuse(error, "two different files would be called %s; change the template", claim->name);
    if (earlier->row == claim->row)
        return refuse(error, "the samples of row %d would all be called %s; add {sample} to the template", claim->row,
                      claim->name);
    return refuse(error, "rows %d and %d would both have a file called %s; add {row} to the template", earlier->row,
                  claim->row, claim->name);
}

bool claims_add(Claims *claims, const char *name, const char *contents, const cJSON *job, Error *error) {
    Claim *claim = must_alloc(sizeof *claim);
    *claim = (Claim){must_copy(name), must_copy(contents), json_int(job, "row", -1), json_int(job, "sample", -1)};
    Claim **found = tsearch(claim, &claims->tree, compare_names);
    bool is_granted = found ? strcmp((*found)->contents, contents) == 0 || refuse_collision(*found, claim, error)
                            : fault(error, "out of memory for the names of the files");
    if (!found || *found != claim) claim_free(claim);
    return is_granted && check_path(claims->folder, name, error);
}

void claims_release(Claims *claims) {
    tdestroy(claims->tree, claim_free);
    claims->tree = NULL;
}
