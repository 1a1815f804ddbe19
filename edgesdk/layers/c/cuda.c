/* Finds the CUDA device. The driver is loaded at run time, so building needs no CUDA toolkit. */
#include <dlfcn.h>
#include <stdio.h>

static void *library;

int edgesdk_find_cuda(char *text, size_t size) {
    if (!library && !(library = dlopen("libcuda.so.1", RTLD_NOW)))
        return snprintf(text, size, "NVIDIA's driver is not installed: there is no libcuda.so.1"), -1;
    int (*start)(unsigned) = (int (*)(unsigned))dlsym(library, "cuInit");
    int (*name)(char *, int, int) = (int (*)(char *, int, int))dlsym(library, "cuDeviceGetName");
    if (!start || !name || start(0) || name(text, (int)size, 0))
        return snprintf(text, size, "no CUDA device was found"), -1;
    return 0;
}

/* These replace weak functions of Halide's runtime, which looks for the toolkit's libcuda.so instead. */
void *halide_cuda_get_symbol(void *user_context, const char *name) { return library ? dlsym(library, name) : NULL; }

void halide_cuda_cleanup(void) {} /* at exit, the driver may already be gone */
