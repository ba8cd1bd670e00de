#include "workers/models/family.h"

extern const Family HARMON, LLAMA;

static const Family *const FAMILIES[] = {&HARMON, &LLAMA};

const Family *family_at(int index) {
    return index < COUNT_OF(FAMILIES) ? FAMILIES[index] : NULL;
}
