#include "proto/job/types/label.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/spelling.h"
#include "proto/util/text.h"

enum { MAX_NAME_BYTES = 200, MAX_SUGGESTIONS = 6 };

// Lowers the case, turns each run of blanks, hyphens and underscores into one space, and drops a leading "a" or "an".
// The caller frees the result.
static char *normalise_name(const char *text) {
    char *plain = must_alloc(MAX_NAME_BYTES + 1);
    int length = 0;
    for (; *text && length < MAX_NAME_BYTES; text++) {
        bool is_gap = isspace((unsigned char)*text) || *text == '-' || *text == '_';
        if (!is_gap || (length > 0 && plain[length - 1] != ' '))
            plain[length++] = (char)(is_gap ? ' ' : tolower((unsigned char)*text));
    }
    if (length > 0 && plain[length - 1] == ' ') plain[--length] = '\0';
    int article = text_starts_with(plain, "a ") ? 2 : text_starts_with(plain, "an ") ? 3 : 0;
    return memmove(plain, plain + article, (size_t)length - article + 1);
}

static bool has_words(const char *text, const char *words) {
    OWNED_TEXT char *outer = must_format(" %s ", text), *inner = must_format(" %s ", words);
    return strstr(outer, inner);
}

// The distance to the nearest synonym: 0 if equal, 1 if either contains the other as whole words, and otherwise the
// edit distance.
static int distance_to(const char *wanted, const char *synonyms, bool only_exact) {
    OWNED_TEXT char *whole = normalise_name(synonyms);
    int least = strcmp(whole, wanted) == 0 ? 0 : INT_MAX;
    for (char *rest = whole, *name; (name = strtok_r(rest, ",", &rest));) {
        if (*name == ' ') name++;
        if (strcmp(name, wanted) == 0) return 0;
        if (!only_exact)
            least =
                min_int(least, has_words(name, wanted) || has_words(wanted, name) ? 1 : edit_distance(wanted, name));
    }
    return least;
}

// Lists the classes at exactly `distance`, each as "1 (goldfish)", and sets `*last` to the last one's index. Returns
// their count.
static int list_at_distance(const cJSON *names, const char *wanted, int distance, char **listed, int *last) {
    int count = 0, number = 0;
    for (const cJSON *name = names->child; name; name = name->next, number++) {
        if (distance_to(wanted, name->valuestring, distance == 0) != distance) continue;
        OWNED_TEXT char *item =
            must_format("%d (%.*s)", number, (int)strcspn(name->valuestring, ","), name->valuestring);
        if (count++ < MAX_SUGGESTIONS) text_list_add(listed, item);
        *last = number;
    }
    return count;
}

cJSON *label_find(const cJSON *field, const char *typed, Error *error) {
    const cJSON *names = json_get(field, "names");
    OWNED_TEXT char *wanted = normalise_name(typed), *listed = NULL;
    int number = 0, matches = list_at_distance(names, wanted, 0, &listed, &number);
    if (matches == 1) return cJSON_CreateNumber(number);
    if (matches > 1)
        refuse_field(error, field->string, "%s \"%.60s\" could be %s; give its number", field->string, typed, listed);
    if (strcmp(wanted, "all") == 0)
        refuse_field(error, field->string, "%s all makes a batch; give it to `latent submit` on the command line",
                     field->string);
    for (int distance = 1; !listed && distance <= min_int(1 + (int)strlen(wanted) / 4, 4); distance++)
        list_at_distance(names, wanted, distance, &listed, &number);
    refuse_field(error, field->string, "there is no %s \"%.60s\"; %s%s", field->string, typed,
                 listed ? "near it: " : "give a number, or a name that `latent inspect --names` lists",
                 listed ? listed : "");
    return NULL;
}
