#include "client/job/batch/file_pattern.h"

#include <ctype.h>
#include <errno.h>
#include <fts.h>
#include <glob.h>
#include <string.h>

#include "proto/job/job.h"
#include "proto/util/file.h"

// A data set's folder may hold a caption and a mask beside each picture.
enum { MAX_FOUND = 4 * MAX_BATCH_JOBS };

static bool add_path(StringList *paths, const char *path, Error *error) {
    if (paths->count == MAX_FOUND)
        return refuse(error, "--each finds over %d files, and a batch may have %d jobs; split it", MAX_FOUND,
                      MAX_BATCH_JOBS);
    string_list_add(paths, path);
    return true;
}

// Adds the files under `root`, or else `root` and the folders under it. It follows links, except in a circle. A broken
// link counts as a file, so that it is reported when it is read.
static bool walk(const char *root, bool wants_folders, StringList *paths, Error *error) {
    FTS *tree = fts_open((char *[]){(char *)root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!tree) return refuse(error, "cannot read %s: %s", root, strerror(errno));
    for (FTSENT *entry; error->kind == ERROR_NONE && (entry = fts_read(tree));) {
        int kind = entry->fts_info;
        if (entry->fts_level > FTS_ROOTLEVEL && entry->fts_name[0] == '.')
            fts_set(tree, entry, FTS_SKIP);
        else if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS)
            refuse(error, "cannot read %s: %s", entry->fts_path, strerror(entry->fts_errno));
        else if (wants_folders ? kind == FTS_D : kind == FTS_F || kind == FTS_SLNONE)
            add_path(paths, entry->fts_path, error);
    }
    if (error->kind == ERROR_NONE && errno != 0) fault(error, "cannot read %s: %s", root, strerror(errno));
    fts_close(tree);
    return error->kind == ERROR_NONE;
}

// A folder that is not there has no matches, but one that cannot be read may have.
static int stops_glob(const char *path, int cause) {
    (void)path;
    return cause != ENOENT && cause != ENOTDIR;
}

static bool add_glob(const char *pattern, StringList *paths, Error *error) {
    glob_t matches;
    int status = glob(pattern, GLOB_BRACE | GLOB_TILDE | GLOB_NOSORT, stops_glob, &matches);
    if (status == GLOB_NOSPACE) fault(error, "out of memory for the files that match %s", pattern);
    if (status == GLOB_ABORTED) refuse(error, "cannot read a folder that --each looks in: %s", strerror(errno));
    for (size_t i = 0; status == 0 && i < matches.gl_pathc && error->kind == ERROR_NONE; i++)
        if (!text_lists(" . .. ", basename(matches.gl_pathv[i]))) // .* matches these too
            add_path(paths, matches.gl_pathv[i], error);
    globfree(&matches);
    return error->kind == ERROR_NONE;
}

// Returns the pattern that matches only this path. The caller frees it.
static char *as_pattern(const char *path) {
    char *pattern = must_alloc(2 * strlen(path) + 1), *to = pattern;
    for (; *path; *to++ = *path++)
        if (strchr("\\*?[]{}~", *path)) *to++ = '\\';
    return pattern;
}

// Returns the first component that is **, or NULL.
static const char *find_any_folders(const char *pattern) {
    for (const char *at = pattern; (at = strstr(at, "**")); at++)
        if ((at == pattern || at[-1] == '/') && (!at[2] || at[2] == '/')) return at;
    return NULL;
}

static bool add_matches(const char *pattern, StringList *paths, Error *error) {
    const char *stars = find_any_folders(pattern);
    if (!stars) return add_glob(pattern, paths, error);
    OWNED_TEXT char *start = stars == pattern ? must_copy("./") : must_format("%.*s", (int)(stars - pattern), pattern);
    OWNED_STRINGS StringList roots = {0}, folders = {0};
    const char *rest = stars + strlen("**");
    rest += strspn(rest, "/");
    if (!*rest) return add_glob(start, paths, error); // a folder stands for all that is under it
    add_glob(start, &roots, error);
    for (int i = 0; i < roots.count && error->kind == ERROR_NONE; i++) walk(roots.items[i], true, &folders, error);
    for (int i = 0; i < folders.count && error->kind == ERROR_NONE; i++) {
        OWNED_TEXT char *folder = as_pattern(folders.items[i]);
        OWNED_TEXT char *inner = must_format("%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", rest);
        add_matches(stars == pattern ? inner + strlen("./") : inner, paths, error);
    }
    return error->kind == ERROR_NONE;
}

// Cameras write .JPG, so "*.jpg" becomes "*.[jJ][pP][gG]". The caller frees the result.
static char *with_extension_in_any_case(const char *pattern) {
    const char *extension = strrchr(pattern, '.');
    if (!extension || strpbrk(extension, "/[]\\")) return must_copy(pattern);
    char *wider = must_alloc(4 * strlen(pattern) + 1), *to = mempcpy(wider, pattern, (size_t)(extension - pattern));
    for (const unsigned char *at = (const unsigned char *)extension; *at; at++) {
        if (isalpha(*at))
            to = stpcpy(to, (char[]){'[', (char)tolower(*at), (char)toupper(*at), ']', '\0'});
        else
            *to++ = (char)*at;
    }
    return wider;
}

static bool refuse_empty(const char *pattern, Error *error) {
    if (folder_exists(pattern))
        return refuse(error, "--each: the folder %s holds no files, or only hidden ones", pattern);
    OWNED_TEXT char *fixed = must_format("%.*s.", (int)strcspn(pattern, "\\*?[{~"), pattern),
                    *folder = folder_of(fixed);
    if (!folder_exists(folder))
        return refuse(error, "--each: no file matches %s, as there is no folder %s", pattern, folder);
    return refuse(error, "--each: no file matches %s; check its spelling%s", pattern,
                  find_any_folders(pattern) ? "" : ", or put **/ before the file's name to look in subfolders");
}

bool file_pattern_expand(const char *pattern, FoundFiles *found, Error *error) {
    OWNED_STRINGS StringList matches = {0};
    OWNED_TEXT char *wider = with_extension_in_any_case(pattern);
    if (file_exists(pattern))
        string_list_add(&matches, pattern);
    else
        add_matches(wider, &matches, error);
    int before = found->named.count + found->in_folders.count;
    for (int i = 0; i < matches.count && error->kind == ERROR_NONE; i++) {
        if (folder_exists(matches.items[i]))
            walk(matches.items[i], false, &found->in_folders, error);
        else
            add_path(&found->named, matches.items[i], error);
    }
    return error->kind == ERROR_NONE &&
           (found->named.count + found->in_folders.count > before || refuse_empty(pattern, error));
}

void found_files_clear(FoundFiles *found) {
    string_list_clear(&found->named);
    string_list_clear(&found->in_folders);
}
