#include "workers/models/family.h"

extern const Family HARMON, BAGEL, LLAMAGEN, CHAMELEON, BREEZE, LLAMA;

// The first that recognises a checkpoint has it.
static const Family *const FAMILIES[] = {&HARMON, &BAGEL, &LLAMAGEN, &CHAMELEON, &BREEZE, &LLAMA};

const Family *family_at(int index) {
    return index < COUNT_OF(FAMILIES) ? FAMILIES[index] : NULL;
}
