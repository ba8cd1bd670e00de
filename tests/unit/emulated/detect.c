// Takes the place of the worker's own detection: this machine "has" AVX-512 BF16.
#include "workers/kernels/cpu/kernel_set.h"

extern const KernelSet KERNELS_EMULATED;

const KernelSet *kernel_set_available(int index) {
    return index == 0 ? &KERNELS_EMULATED : index == 1 ? &KERNELS_PORTABLE : NULL;
}
