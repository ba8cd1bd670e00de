#include "workers/models/family.h"

extern const Family HARMON;

static const Family *const FAMILIES[] = {&HARMON};

const Family *family_at(int index) {
    return index < COUNT_OF(FAMILIES) ? FAMILIES[index] : NULL;
}
