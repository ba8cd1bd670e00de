#include "proto/job/field.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/adapters.h"
#include "proto/job/content_parts.h"
#include "proto/job/types/contents.h"
#include "proto/job/types/label.h"
#include "proto/util/text.h"

cJSON *seed_to_json(uint64_t seed) {
    if (seed < UINT64_C(1000000000000000)) return cJSON_CreateNumber((double)seed);
    OWNED_TEXT char *digits = must_format("%" PRIu64, seed);
    return cJSON_CreateString(digits);
}

bool seed_from_json(const cJSON *value, uint64_t *seed) {
    if (cJSON_IsNumber(value)) {
        double number = value->valuedouble;
        if (number < 0 || number >= 0x1p53 || number != floor(number)) return false;
        *seed = (uint64_t)number;
        return true;
    }
    if (!cJSON_IsString(value) || !isdigit((unsigned char)value->valuestring[0])) return false;
    char *end;
    errno = 0;
    *seed = strtoull(value->valuestring, &end, 10);
    // pandas writes the integers of a column with missing values as floats, such as 7.0. Those are exact below 2^53.
    if (*end == '.' && *seed < UINT64_C(1) << 53) end += 1 + strspn(end + 1, "0");
    return errno == 0 && *end == '\0';
}

// The value of a number or of a numeric string, and NAN for anything else.
static double number_in(const cJSON *value) {
    if (!cJSON_IsString(value)) return cJSON_IsNumber(value) ? value->valuedouble : NAN;
    char *end;
    double number = strtod(value->valuestring, &end);
    return end == value->valuestring || end[strspn(end, " ")] ? NAN : number;
}

bool seed_is_random(const cJSON *value) {
    return number_in(value) == -1;
}

bool name_matches(const char *typed, const char *name) {
    for (; *typed && *name; typed++, name++)
        if ((*typed == '-' || *typed == ' ' ? '_' : tolower((unsigned char)*typed)) != *name) return false;
    return *typed == *name;
}

char *flag_spelling(const char *name) {
    char *flag = must_format("--%s", name);
    for (char *underscore = flag; (underscore = strchr(underscore, '_'));) *underscore = '-';
    return flag;
}

static bool count_fits(const cJSON *field, const cJSON *list) {
    int count = cJSON_GetArraySize(list);
    return count >= json_int(field, "min_count", 0) && count <= json_int(field, "max_count", 0);
}

static cJSON *check_number(const cJSON *field, const cJSON *value) {
    double number = number_in(value);
    if (number == -1) number = json_number(field, "off", number);
    if (!(number >= json_number(field, "min", 0) && number <= json_number(field, "max", 0))) return NULL;
    bool is_whole = !json_text_is(field, "type", "number") && !json_text_is(field, "type", "interval");
    if (is_whole && fmod(number, json_number(field, "multiple", 1)) != 0) return NULL;
    return cJSON_CreateNumber(number);
}

static cJSON *split_list(const char *text) {
    cJSON *list = cJSON_CreateArray();
    OWNED_TEXT char *copy = must_copy(text);
    for (char *rest = copy, *item; (item = strtok_r(rest, ",; []", &rest));)
        cJSON_AddItemToArray(list, cJSON_CreateString(item));
    return list;
}

static cJSON *check_ascending(const cJSON *field, const cJSON *value) {
    OWNED_JSON cJSON *split = cJSON_IsString(value) ? split_list(value->valuestring) : NULL;
    if (split) value = split;
    if (!cJSON_IsArray(value) || !count_fits(field, value)) return NULL;
    OWNED_JSON cJSON *list = cJSON_CreateArray();
    double previous = -INFINITY;
    const cJSON *item;
    cJSON_ArrayForEach (item, value) {
        cJSON *number = check_number(field, item);
        if (!number) return NULL;
        cJSON_AddItemToArray(list, number);
        if (number->valuedouble < previous ||
            (number->valuedouble == previous && json_text_is(field, "type", "ascending")))
            return NULL;
        previous = number->valuedouble;
    }
    return json_move(&list);
}

static cJSON *check_text(const cJSON *field, const cJSON *value) {
    if (!cJSON_IsString(value)) return NULL;
    size_t size = strlen(value->valuestring);
    bool fits = (double)size >= json_number(field, "min", 0) && (double)size <= json_number(field, "max", 0) &&
                utf8_is_valid(value->valuestring, size);
    return fits ? cJSON_CreateString(value->valuestring) : NULL;
}

static cJSON *check_choice(const cJSON *field, const cJSON *value) {
    const cJSON *choices = json_get(field, "choices"), *choice;
    cJSON_ArrayForEach (choice, choices)
        if (cJSON_IsString(value) && name_matches(value->valuestring, choice->valuestring))
            return cJSON_CreateString(choice->valuestring);
    return NULL;
}

static cJSON *check_files(const cJSON *field, const cJSON *value) {
    if (!cJSON_IsArray(value) && !cJSON_IsString(value)) return NULL;
    OWNED_JSON cJSON *list = cJSON_IsArray(value) ? cJSON_Duplicate(value, true)
                                                  : cJSON_CreateStringArray((const char *[]){value->valuestring}, 1);
    const cJSON *name;
    cJSON_ArrayForEach (name, list)
        if (!cJSON_IsString(name)) return NULL;
    return count_fits(field, list) ? json_move(&list) : NULL;
}

static cJSON *check_boolean(const cJSON *field, const cJSON *value) {
    (void)field;
    static const char *const words[] = {"false", "true", "no", "yes", "0", "1", "0.0", "1.0"};
    OWNED_TEXT char *typed = cJSON_IsString(value) ? must_copy(value->valuestring) : cJSON_PrintUnformatted(value);
    for (int i = 0; i < COUNT_OF(words); i++)
        if (name_matches(typed, words[i])) return cJSON_CreateBool(i % 2 == 1);
    return NULL;
}

static bool is_utf8_text(const cJSON *value) {
    return cJSON_IsString(value) && utf8_is_valid(value->valuestring, strlen(value->valuestring));
}

// Checks a turn's content, and adds the length of its text to `*size`.
static cJSON *check_content(const cJSON *content, size_t *size) {
    if (cJSON_IsNull(content)) return cJSON_CreateString("");
    if (is_utf8_text(content)) {
        *size += strlen(content->valuestring);
        return cJSON_CreateString(content->valuestring);
    }
    if (!cJSON_IsArray(content) || cJSON_GetArraySize(content) > MAX_CONTENT_PARTS) return NULL;
    OWNED_JSON cJSON *parts = cJSON_CreateArray();
    const cJSON *part;
    cJSON_ArrayForEach (part, content) {
        const cJSON *text = json_get(part, "text");
        if (json_text_is(part, "type", "image") && cJSON_GetArraySize(part) == 1) {
            parts_add_picture(parts);
        } else if (json_text_is(part, "type", "text") && cJSON_GetArraySize(part) == 2 && is_utf8_text(text)) {
            *size += strlen(text->valuestring);
            parts_add_text(parts, text->valuestring, "\n");
        } else {
            return NULL;
        }
    }
    return parts_to_content(&parts);
}

static cJSON *check_turn(const cJSON *turn, size_t *size) {
    static const char *const roles[] = {"system", "user", "assistant"};
    const char *role = cJSON_GetStringValue(cJSON_GetObjectItem(turn, "role"));
    OWNED_JSON cJSON *content = check_content(cJSON_GetObjectItem(turn, "content"), size);
    if (!role || !content || cJSON_GetArraySize(turn) != 2) return NULL;
    for (int i = 0; i < COUNT_OF(roles); i++) {
        if (!name_matches(role, roles[i])) continue;
        cJSON *checked = cJSON_CreateObject();
        json_set_text(checked, "role", roles[i]);
        json_set(checked, "content", json_move(&content));
        return checked;
    }
    return NULL;
}

// A flag gives a list as its JSON text. Returns NULL for any other value.
static cJSON *parse_typed(const cJSON *value) {
    const char *typed = cJSON_GetStringValue(value);
    return typed && !json_spells_nul(typed, strlen(typed)) ? cJSON_ParseWithOpts(typed, NULL, true) : NULL;
}

static cJSON *check_contents(const cJSON *field, const cJSON *value) {
    OWNED_JSON cJSON *parsed = parse_typed(value);
    if (parsed) value = parsed;
    return cJSON_IsArray(value) && count_fits(field, value) ? contents_check(value) : NULL;
}

static cJSON *check_range(const cJSON *field, const cJSON *value) {
    (void)field;
    return range_check(value);
}

static cJSON *check_messages(const cJSON *field, const cJSON *value) {
    OWNED_JSON cJSON *parsed = parse_typed(value);
    if (parsed) value = parsed;
    if (!cJSON_IsArray(value) || !count_fits(field, value)) return NULL;
    OWNED_JSON cJSON *turns = cJSON_CreateArray();
    size_t size = 0;
    const cJSON *given;
    cJSON_ArrayForEach (given, value)
        if (!cJSON_AddItemToArray(turns, check_turn(given, &size))) return NULL;
    return (double)size <= json_number(field, "max", 0) ? json_move(&turns) : NULL;
}

static cJSON *check_seed(const cJSON *field, const cJSON *value) {
    (void)field;
    uint64_t seed;
    if (seed_is_random(value)) return cJSON_CreateNumber(-1);
    return seed_from_json(value, &seed) ? seed_to_json(seed) : NULL;
}

static cJSON *check_adapters(const cJSON *field, const cJSON *value) {
    (void)field;
    return adapters_check(value);
}

char *field_range_text(const cJSON *field) {
    double low = json_number(field, "min", 0), high = json_number(field, "max", 0);
    int multiple = json_int(field, "multiple", 1);
    int fewest = json_int(field, "min_count", 0), most = json_int(field, "max_count", 0);
    OWNED_TEXT char *choices = json_join(json_get(field, "choices"));
    if (json_text_is(field, "type", "choice")) return must_format("one of %s", choices);
    if (json_text_is(field, "type", "text"))
        return must_format("UTF-8 text of %s %.0f KB", low > 0 ? "1 byte to" : "at most", high / 1024);
    if (json_text_is(field, "type", "boolean")) return must_copy("true or false");
    if (json_text_is(field, "type", "label"))
        return must_format("a number from 0 to %g%s", high, json_get(field, "names") ? ", or a name" : "");
    if (json_text_is(field, "type", "messages"))
        return must_format(
            "a JSON list of at most %d turns and %.0f KB, each {\"role\": \"system\", \"user\" or "
            "\"assistant\", \"content\": a text, or a list of {\"type\": \"text\", \"text\": a text} and "
            "{\"type\": \"image\"}}",
            most, high / 1024);
    if (json_text_is(field, "type", "contents"))
        return must_format("a JSON list of at most %d of {\"title\": up to %d bytes, \"start\": a byte offset}, "
                           "ascending from 0",
                           most, MAX_TITLE_BYTES);
    if (json_text_is(field, "type", "range")) return must_copy("a number from 1, or a range such as 3-5 or 3-");
    if (json_text_is(field, "type", "seed"))
        return must_copy("a whole number from 0 to 2^64 - 1 (in JSON, quoted from 2^53 up), or -1");
    if (json_text_is(field, "type", "adapters"))
        return must_format("at most %d of NAME[:STRENGTH] or PATH[:STRENGTH], with strengths from -%d to %d",
                           MAX_ADAPTERS, MAX_ADAPTER_STRENGTH, MAX_ADAPTER_STRENGTH);
    if (json_text_is(field, "type", "sound")) return must_copy("one sound file");
    if (json_text_is(field, "type", "tensors")) return must_copy("one safetensors file");
    if (json_text_is(field, "type", "pictures"))
        return most == 1 ? must_copy("one picture file") : must_format("at most %d picture files", most);
    if (json_text_is(field, "type", "ascending"))
        return must_format("a list of %d to %d ascending whole numbers from %g to %g", fewest, most, low, high);
    if (json_text_is(field, "type", "interval"))
        return must_format("two numbers from %g to %g, the lower first, as LOW,HIGH", low, high);
    if (json_text_is(field, "type", "number")) return must_format("a number from %g to %g", low, high);
    if (low == high) return must_format("%g", low);
    if (multiple > 1) return must_format("a multiple of %d from %g to %g", multiple, low, high);
    return must_format("a whole number from %.0f to %.0f%s", low, high,
                       json_get(field, "off") ? ", or -1 for no limit" : "");
}

cJSON *field_check(const cJSON *field, const cJSON *value, Error *error) {
    static const struct {
        const char *type;
        cJSON *(*check)(const cJSON *field, const cJSON *value);
    } CHECKS[] = {{"integer", check_number},    {"number", check_number},      {"ascending", check_ascending},
                  {"text", check_text},         {"choice", check_choice},      {"pictures", check_files},
                  {"seed", check_seed},         {"label", check_number},       {"boolean", check_boolean},
                  {"messages", check_messages}, {"interval", check_ascending}, {"sound", check_files},
                  {"tensors", check_files},     {"adapters", check_adapters},  {"contents", check_contents},
                  {"range", check_range}};
    for (int i = 0; i < COUNT_OF(CHECKS); i++) {
        cJSON *checked = json_text_is(field, "type", CHECKS[i].type) ? CHECKS[i].check(field, value) : NULL;
        if (checked) return checked;
    }
    if (json_get(field, "names") && cJSON_IsString(value) && !isdigit((unsigned char)value->valuestring[0]))
        return label_find(field, value->valuestring, error);
    enum { SHOWN_BYTES = 60 };
    OWNED_TEXT char *range = field_range_text(field);
    OWNED_TEXT char *given = cJSON_PrintUnformatted(value);
    refuse_field(error, field->string, "%s must be %s, not %.*s%s", field->string, range, SHOWN_BYTES, given,
                 strlen(given) > SHOWN_BYTES ? "..." : "");
    return NULL;
}
