#include "daemon/scheduler/estimate/work.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/precision.h"
#include "proto/job/types/contents.h"

enum { MAX_FORMULA_BYTES = 2048, MAX_NAME_BYTES = 64 };

// A recursive descent over the text, which gives NaN at a mistake. The text's length bounds its depth.
typedef struct {
    const char *at;
    const cJSON *job;
} Formula;

static bool take(Formula *formula, char symbol) {
    formula->at += strspn(formula->at, " ");
    if (*formula->at != symbol) return false;
    formula->at++;
    return true;
}

static double text_bytes(const cJSON *value) {
    double bytes = cJSON_IsString(value) ? (double)strlen(value->valuestring) : 0;
    for (const cJSON *member = value->child; member; member = member->next) bytes += text_bytes(member);
    return bytes;
}

static double quantity_of(const cJSON *value) {
    if (!value) return 0;
    if (cJSON_IsNumber(value)) return value->valuedouble;
    if (cJSON_IsString(value) || cJSON_IsObject(value->child)) return text_bytes(value);
    return cJSON_IsArray(value) ? cJSON_GetArraySize(value) : cJSON_IsTrue(value);
}

// FIELD, LIST.INDEX or CHOICE.NAME. `chapters` stands for the bytes of the prompt that it chooses, by default all.
static double variable(const cJSON *job, char *name) {
    if (strcmp(name, "chapters") == 0) return contents_chosen_bytes(job);
    const cJSON *value = json_get(job, strsep(&name, "."));
    if (!name) return quantity_of(value);
    if (cJSON_IsString(value)) return strcmp(value->valuestring, name) == 0;
    return quantity_of(cJSON_GetArrayItem(value, (int)strtol(name, NULL, 10)));
}

static double comparison(Formula *formula);

static double call(Formula *formula, const char *name) {
    double a = comparison(formula), b = take(formula, ',') ? comparison(formula) : NAN;
    if (!take(formula, ')') || isnan(a) || isnan(b)) return NAN;
    if (strcmp(name, "min") == 0) return fmin(a, b);
    if (strcmp(name, "max") == 0) return fmax(a, b);
    if (strcmp(name, "or") == 0) return a != 0 ? a : b;
    return NAN;
}

static double operand(Formula *formula) {
    if (take(formula, '(')) {
        double value = comparison(formula);
        return take(formula, ')') ? value : NAN;
    }
    if (*formula->at >= '0' && *formula->at <= '9') return strtod(formula->at, (char **)&formula->at);
    char name[MAX_NAME_BYTES] = "";
    size_t length = strspn(formula->at, "abcdefghijklmnopqrstuvwxyz0123456789_.");
    if (length == 0 || length >= sizeof name) return NAN;
    memcpy(name, formula->at, length);
    formula->at += length;
    return take(formula, '(') ? call(formula, name) : variable(formula->job, name);
}

static double product(Formula *formula) {
    double value = operand(formula);
    for (;;)
        if (take(formula, '*'))
            value *= operand(formula);
        else if (take(formula, '/'))
            value /= operand(formula);
        else
            return value;
}

static double sum(Formula *formula) {
    double value = product(formula);
    for (;;)
        if (take(formula, '+'))
            value += product(formula);
        else if (take(formula, '-'))
            value -= product(formula);
        else
            return value;
}

static double comparison(Formula *formula) {
    double left = sum(formula);
    if (!take(formula, '>')) return left;
    double right = sum(formula);
    return isnan(left) || isnan(right) ? NAN : left > right;
}

static double evaluate(const cJSON *formulas, const char *name, const cJSON *job) {
    Formula formula = {json_text(formulas, name, "0"), job};
    double value = strlen(formula.at) <= MAX_FORMULA_BYTES ? comparison(&formula) : NAN;
    return *formula.at == '\0' && value >= 0 ? value : NAN;
}

bool work_of_job(Work *work, const cJSON *task, const cJSON *job, const char *precision) {
    static const double WEIGHT_BYTES[PRECISION_COUNT + 1] = {
        [PRECISION_F32] = 2, [PRECISION_BF16] = 2, [PRECISION_INT8] = 1, [PRECISION_INT4] = 0.56};
    const cJSON *formulas = json_get(task, "work");
    if (!formulas) return false;
    double weight_bytes = json_number(formulas, "weight_bytes", WEIGHT_BYTES[precision_named(precision)]);
    *work = (Work){evaluate(formulas, "flops", job), evaluate(formulas, "float_flops", job),
                   evaluate(formulas, "reads", job) * weight_bytes};
    return isfinite(work->flops + work->float_flops + work->bytes);
}
