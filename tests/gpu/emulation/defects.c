// Defects that a test can give the emulated GPU, by naming one in $EMULATED_GPU_DEFECT:
//
//   mma           tensor cores leave out the last product of each sum
//   cublas        its products are 1% too large
//   race          they are up to 0.02% too large, and differently each time
//   skips:TEXT    the kernels with that in their names do nothing
//   hangs:TEXT    they never end
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "proto/settings/environment.h"
#include "tests/gpu/emulation/emulation.h"
#include "workers/kernels/random.h"

bool mma_is_defective;
static const char *defect = "";

static __attribute__((constructor)) void read_defect(void) {
    if (environment_setting("EMULATED_GPU_DEFECT")) defect = environment_setting("EMULATED_GPU_DEFECT");
    mma_is_defective = strcmp(defect, "mma") == 0;
}

float cublas_error_factor(void) {
    static uint32_t calls;
    if (strcmp(defect, "race") == 0) return 1 + 2e-4F * (float)random_uniform(0, 0, calls++);
    return strcmp(defect, "cublas") == 0 ? 1.01F : 1;
}

static bool has_defect(const void *kernel, const char *kind) {
    Dl_info symbol;
    return strncmp(defect, kind, strlen(kind)) == 0 && dladdr(kernel, &symbol) && symbol.dli_sname &&
           strstr(symbol.dli_sname, defect + strlen(kind));
}

bool kernel_runs(const void *kernel) {
    while (has_defect(kernel, "hangs:")) pause();
    return !has_defect(kernel, "skips:");
}
