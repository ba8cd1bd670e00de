// Finds the backend for a kernel set, and opens it. backend.h says how a backend registers itself.
#include "workers/kernels/dispatch/backend.h"

#include <dlfcn.h>
#include <string.h>

#include "proto/job/device.h"
#include "proto/settings/environment.h"
#include "proto/util/file.h"

// The GPU of this process, if it has selected one.
static const GpuModule *gpu_module;
static int gpu_device;

static const GpuModule *load_gpu_module(Error *error) {
    OWNED_TEXT char *relative_path = must_format("../lib/latentd/%s.so", GPU_PLATFORM.name);
    OWNED_TEXT char *path = sibling_program(relative_path, error);
    if (path && !file_exists(path)) refuse(error, "%s", GPU_PLATFORM.if_not_built);
    if (error->kind != ERROR_NONE) return NULL;
    void *library = dlopen(path, RTLD_NOW);
    const GpuModule *module = library ? dlsym(library, "GPU_MODULE") : NULL;
    if (!module)
        refuse(error, "it needs %s (%s)", GPU_PLATFORM.libraries, dlerror());
    else if (strcmp(module->release, LATENT_VERSION) != 0)
        refuse(error, "%s is of release %s, and this is " LATENT_VERSION, path, module->release);
    return error->kind == ERROR_NONE ? module : NULL;
}

bool ops_select_device(int device, Error *error) {
    if (device == DEVICE_CPU) return true;
    Error cause = {0};
    const GpuModule *module = load_gpu_module(&cause);
    if (!module || !module->check_device(device, &cause)) {
        OWNED_TEXT char *name = device_name(device);
        return refuse(error, "cannot use %s: %s; --device cpu does without a GPU", name, cause.text);
    }
    gpu_module = module;
    gpu_device = device;
    return true;
}

GpuInfo ops_gpu_info(void) {
    return gpu_module ? gpu_module->info() : (GpuInfo){0};
}

const char *ops_kernel_set(int index) {
    return HOST_MODULE.kernel_set(index);
}

Ops *ops_open(const char *kernel_set, Precision precision, OpsHost host, Error *error) {
    bool wants_gpu = strcmp(kernel_set, GPU_KERNELS) == 0, is_on_gpu = wants_gpu && gpu_module;
    Ops *ops = is_on_gpu ? gpu_module->open(gpu_device, error)
                         : HOST_MODULE.open(wants_gpu ? ops_kernel_set(0) : kernel_set, precision, error);
    if (!ops) return NULL;
    ops->is_on_gpu = is_on_gpu;
    ops->host = host;
    ops->precision = precision;
    return ops;
}
