// Changing bytes at random seldom leaves JSON valid. So if an input ends in an object, most mutations change its
// values.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/json.h"

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);

typedef struct {
    cJSON *parent, *value;
} Place;

// Each level is as likely as the next, so that a small config is not lost among a thousand tensors.
static Place choose(cJSON *root, unsigned *seed) {
    Place place = {NULL, root};
    do {
        int index = rand_r(seed) % cJSON_GetArraySize(place.value);
        place = (Place){place.value, cJSON_GetArrayItem(place.value, index)};
    } while (place.value->child && rand_r(seed) % 8 != 0);
    return place;
}

static cJSON *mutated_number(double number, unsigned *seed) {
    double power = ldexp(1, rand_r(seed) % 66);
    double choices[] = {0,       1,           -1,        number + 1, number - 1, number * 2, floor(number / 2),
                        -number, number + .5, power - 1, power,      power + 1,  -power,     1 / power,
                        1e308,   1e-308};
    return cJSON_CreateNumber(choices[rand_r(seed) % COUNT_OF(choices)]);
}

static char *mutated_text(const char *text) {
    size_t size = strlen(text), capacity = 2 * size + 32;
    char *copy = must_alloc(capacity + 1);
    memcpy(copy, text, size + 1);
    copy[LLVMFuzzerMutate((uint8_t *)copy, size, capacity)] = '\0';
    return copy;
}

static cJSON *mutated_value(cJSON *root, const cJSON *value, unsigned *seed) {
    static const char *const others[] = {"null", "true", "false", "0", "1", "\"\"", "\"1\"", "[]", "{}", "[[]]", "[0]"};
    if (rand_r(seed) % 8 == 0) return cJSON_Duplicate(choose(root, seed).value, true);
    if (rand_r(seed) % 8 == 0 || !(cJSON_IsNumber(value) || cJSON_IsString(value)))
        return cJSON_Parse(others[rand_r(seed) % COUNT_OF(others)]);
    if (cJSON_IsNumber(value)) return mutated_number(value->valuedouble, seed);
    OWNED_TEXT char *text = mutated_text(value->valuestring);
    return cJSON_CreateString(text);
}

static void mutate(cJSON *root, unsigned *seed) {
    Place place = choose(root, seed);
    const char *key = place.value->string ? place.value->string : "";
    int kind = rand_r(seed) % 10;
    if (kind == 0) {
        cJSON_Delete(cJSON_DetachItemViaPointer(place.parent, place.value));
    } else if (kind == 1) {
        OWNED_TEXT char *name = mutated_text(key);
        cJSON_AddItemToObject(place.parent, name, cJSON_Duplicate(place.value, true));
    } else {
        cJSON *value = mutated_value(root, place.value, seed);
        free(value->string);
        value->string = must_copy(key);
        cJSON_ReplaceItemViaPointer(place.parent, place.value, value);
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    uint8_t *start = memchr(bytes, '{', size);
    size_t before = start ? (size_t)(start - bytes) : size;
    OWNED_JSON cJSON *root =
        start && rand_r(&seed) % 5 != 0 ? json_parse_object((char *)start, size - before, "", &(Error){0}) : NULL;
    if (!root || !root->child) return LLVMFuzzerMutate(bytes, size, capacity);
    for (int left = 1 + rand_r(&seed) % 3; left > 0 && root->child; left--) mutate(root, &seed);
    OWNED_TEXT char *text = cJSON_PrintUnformatted(root);
    size_t length = strlen(text);
    if (before + length > capacity) return LLVMFuzzerMutate(bytes, size, capacity);
    memcpy(start, text, length); // NOLINT(bugprone-not-null-terminated-result): an input has no terminator
    return before + length;
}
