/* Opens, describes and closes a model. All of its memory is set aside here. */
#define _GNU_SOURCE
#include "camera.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The loader would take a path through a switched `current` link for the old release. */
static int resolve(const char *folder, char resolved[PATH_MAX]) {
    if (!folder) return edgesdk_fail("no folder was given");
    return realpath(folder, resolved) ? 0 : edgesdk_fail("cannot open %s: %s", folder, strerror(errno));
}

#ifdef EDGESDK_LINKED
#define LINKING_ADVICE ". To link several models, add the model.o of each"
extern const edgesdk_program edgesdk_compiled_program;
extern const edgesdk_limits edgesdk_compiled_limits[];
extern const edgesdk_frames edgesdk_compiled_frames;

edgesdk_linked *edgesdk_linked_models;

/* A manifest ends with its bundle's identity. */
static const edgesdk_linked *linked_model(const char *folder) {
    char path[PATH_MAX + 32], end[128] = {0};
    snprintf(path, sizeof path, "%s/manifest.json", folder);
    FILE *file = fopen(path, "rbe");
    if (!file) return NULL;
    int is_read = !fseek(file, 1 - (long)sizeof end, SEEK_END) && fread(end, sizeof end - 1, 1, file);
    fclose(file);
    const edgesdk_linked *found = is_read ? edgesdk_linked_models : NULL;
    while (found && !strstr(end, found->identity)) found = found->next;
    return found;
}

/* Without its model.o, only the first library's model is linked in. */
static int load_program(edgesdk_model *model, const char *folder) {
    const edgesdk_linked *found = linked_model(folder);
    if (!found && edgesdk_linked_models && edgesdk_linked_models->next)
        return edgesdk_fail("%s holds none of the models that are linked into this program", folder);
    model->program = found ? found->program : &edgesdk_compiled_program;
    model->limits = found ? found->limits : edgesdk_compiled_limits;
    camera_of(model)->frames = found ? found->frames : &edgesdk_compiled_frames;
    return 0;
}

static void unload_program(edgesdk_model *model) { (void)model; }
#else
#define LINKING_ADVICE ""
static int load_program(edgesdk_model *model, const char *folder) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/model.so", folder);
    if (!(model->library = dlopen(path, RTLD_NOW | RTLD_LOCAL)))
        return edgesdk_fail(access(path, R_OK) ? "%s" : "%s (is it built for another kind of CPU?)", dlerror());
    if (!(model->program = dlsym(model->library, "edgesdk_compiled_program"))) return edgesdk_fail("%s", dlerror());
    if (model->program->format != EDGESDK_FORMAT)
        return edgesdk_fail("the model has format %d, and this library reads format %d", model->program->format,
                            EDGESDK_FORMAT);
    model->limits = dlsym(model->library, "edgesdk_compiled_limits");
    camera_of(model)->frames = dlsym(model->library, "edgesdk_compiled_frames");
    return 0;
}

static void unload_program(edgesdk_model *model) {
    if (model->library) dlclose(model->library);
}
#endif

/* The static library links with glibc or musl, whose off_t differ on 32-bit systems. So no call here takes one. */
static void *map(size_t size, int protection, int flags, int file) {
#ifdef SYS_mmap2
    return (void *)syscall(SYS_mmap2, NULL, size, protection, flags, file, 0);
#else
    return mmap(NULL, size, protection, flags, file, 0);
#endif
}

static int map_weights(edgesdk_model *model, const char *folder) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/weights.bin", folder);
    int file = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return edgesdk_fail("cannot open %s: %s", path, strerror(errno));
    size_t size = model->program->weight_bytes;
    int is_whole = syscall(SYS_lseek, file, 0L, SEEK_END) == (long)size;
    void *weights = is_whole && size ? map(size, PROT_READ, MAP_PRIVATE, file) : NULL;
    close(file);
    if (!is_whole)
        return edgesdk_fail("%s is damaged, or another model's: it should have %zu bytes" LINKING_ADVICE, path, size);
    if (weights == MAP_FAILED) return edgesdk_fail("cannot map %s: %s", path, strerror(errno));
    model->weights = weights;
    return 0;
}

static void *allocate(size_t size) {
    void *block;
    return posix_memalign(&block, EDGESDK_ALIGNMENT, size ? size : 1) ? NULL : memset(block, 0, size);
}

static int adopt_space(edgesdk_model *model, const edgesdk_space *given) {
    for (int i = 0; i < model->program->space_count; i++) {
        const edgesdk_space *needed = &model->program->spaces[i];
        if (strncmp(needed->name, given->name, sizeof given->name)) continue;
        if (given->data && given->size < needed->size)
            return edgesdk_fail("the space '%s' needs %zu bytes, not %zu", needed->name, needed->size, given->size);
        if ((uintptr_t)given->data % EDGESDK_ALIGNMENT)
            return edgesdk_fail("the space '%s' must be aligned to %d bytes", needed->name, EDGESDK_ALIGNMENT);
        model->spaces[i] = given->data;
        return 0;
    }
    return edgesdk_fail("the model has no space '%.32s'", given->name);
}

static int allocate_memory(edgesdk_model *model, const edgesdk_options *options) {
    const edgesdk_program *program = model->program;
    model->route = model->threads > 1 ? program->steps[program->step_count].route : NULL;
    edgesdk_route route = model->route ? *model->route : (edgesdk_route){0};
    model->steps = allocate((size_t)(program->step_count + route.added_step_count) * sizeof *model->steps);
    model->contexts = allocate((size_t)model->threads * sizeof *model->contexts);
    if (!model->steps || !model->contexts) return edgesdk_fail("out of memory");
    size_t job_bytes = (size_t)(program->step_count + route.length) * sizeof *model->jobs;
    if (model->threads > 1 && !(model->jobs = allocate(job_bytes))) return edgesdk_fail("out of memory");
    int added = program->space_count;
    if (model->route && !(model->spaces[added] = model->owned_spaces[added] = allocate(route.space_bytes)))
        return edgesdk_fail("out of memory");
    for (int i = 0; i < options->space_count; i++)
        if (adopt_space(model, &options->spaces[i])) return -1;
    for (int i = 0; i < program->space_count; i++) {
        if (!model->spaces[i]) model->spaces[i] = model->owned_spaces[i] = allocate(program->spaces[i].size);
        if (!model->spaces[i]) return edgesdk_fail("out of memory");
    }
    for (edgesdk_context *context = model->contexts; context < model->contexts + model->threads; context++) {
        context->scratch_bytes = program->scratch_bytes;
        context->threads = model->threads;
        context->model = model;
        if (!(context->scratch = allocate(program->scratch_bytes))) return edgesdk_fail("out of memory");
    }
    return 0;
}

static size_t resampling_bytes(const edgesdk_frames *frames) {
    return edgesdk_resample_bytes(frames->preprocess, EDGESDK_MAX_SIDE, EDGESDK_MAX_SIDE);
}

/* Mapped pages cost no memory until a frame needs them. Some C libraries' calloc would touch them all. */
static int allocate_for_frames(edgesdk_model *model) {
    const edgesdk_frames *frames = camera_of(model)->frames;
    if (!frames || !frames->preprocess) return 0;
    void *pages = map(resampling_bytes(frames), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (pages == MAP_FAILED) return edgesdk_fail("out of memory");
    camera_of(model)->resampling = pages;
    camera_of(model)->decoding = calloc(1, frames->decoder ? edgesdk_decode_bytes(frames->decoder) : 1);
    return camera_of(model)->decoding ? 0 : edgesdk_fail("out of memory");
}

static int prepare(edgesdk_model *model, const char *folder, edgesdk_options options) {
    if (!options.threads) options.threads = 1;
    if (options.threads < 1 || options.threads > EDGESDK_MAX_THREADS)
        return edgesdk_fail("threads must be from 1 to %d, not %d", EDGESDK_MAX_THREADS, options.threads);
    model->threads = options.threads;
    if (load_program(model, folder) || edgesdk_check_cpu(model->program) || map_weights(model, folder) ||
        allocate_memory(model, &options) || allocate_for_frames(model))
        return -1;
    if (!(model->team = edgesdk_team_start(&options)))
        return edgesdk_fail("cannot start threads with these cores and this priority: %s", strerror(errno));
    if (edgesdk_prepare_steps(model)) return -1;
    edgesdk_register(model);
    return 0;
}

edgesdk_model *edgesdk_open_with(const char *folder, const edgesdk_options *options, edgesdk_hook python, void *user) {
    char resolved[PATH_MAX];
    if (resolve(folder, resolved)) return NULL;
    edgesdk_model *model = calloc(1, sizeof(edgesdk_camera));
    if (!model) return edgesdk_fail("out of memory"), NULL;
    model->python = python;
    model->python_user = user;
    if (!prepare(model, resolved, options ? *options : (edgesdk_options){0})) return model;
    edgesdk_close(model);
    return NULL;
}

edgesdk_model *edgesdk_open(const char *folder, const edgesdk_options *options) {
    char resolved[PATH_MAX];
    if (resolve(folder, resolved) || edgesdk_check_release(resolved)) return NULL;
    edgesdk_model *model = edgesdk_open_with(resolved, options, NULL, NULL);
    /* An application that has the model's code linked in may meet the weights of a later release. */
    if (!model || edgesdk_crc32(0, model->weights, model->program->weight_bytes) == model->program->weight_crc)
        return model;
    edgesdk_close(model);
    edgesdk_fail("%s/weights.bin is damaged, or another model's" LINKING_ADVICE, resolved);
    return NULL;
}

int edgesdk_spaces(const char *folder, edgesdk_space spaces[EDGESDK_MAX_SPACES]) {
    char resolved[PATH_MAX];
    edgesdk_camera unopened = {0};
    edgesdk_model *model = &unopened.model;
    int failed = resolve(folder, resolved) || edgesdk_check_release(resolved) || load_program(model, resolved);
    int count = failed ? -1 : model->program->space_count;
    for (int i = 0; i < count; i++) spaces[i] = model->program->spaces[i];
    unload_program(model);
    return count;
}

void edgesdk_close(edgesdk_model *model) {
    if (!model) return;
    edgesdk_unregister(model);
    edgesdk_team_stop(model->team);
    for (int index = 0; model->steps && index < model->program->step_count; index++) {
        const edgesdk_call *call = model->program->steps[index].call;
        if (model->steps[index].opened && call->kernel->close) call->kernel->close(model->steps[index].instance);
    }
    for (int i = 0; model->contexts && i < model->threads; i++) free(model->contexts[i].scratch);
    for (int i = 0; i < EDGESDK_MAX_SPACES; i++) free(model->owned_spaces[i]);
    if (model->weights) munmap(model->weights, model->program->weight_bytes);
    edgesdk_camera *camera = camera_of(model);
    if (camera->resampling) munmap(camera->resampling, resampling_bytes(camera->frames));
    unload_program(model);
    free(camera->decoding);
    free(model->contexts);
    free(model->jobs);
    free(model->steps);
    free(model);
}

const edgesdk_program *edgesdk_program_of(const edgesdk_model *model) { return model->program; }
int edgesdk_input_count(const edgesdk_model *model) { return model->program->input_count; }
int edgesdk_output_count(const edgesdk_model *model) { return model->program->output_count; }

const edgesdk_tensor *edgesdk_input(const edgesdk_model *model, int index) {
    const edgesdk_program *program = model->program;
    return index >= 0 && index < program->input_count ? &program->tensors[program->inputs[index].tensor] : NULL;
}

const edgesdk_tensor *edgesdk_output(const edgesdk_model *model, int index) {
    const edgesdk_program *program = model->program;
    return index >= 0 && index < program->output_count ? &program->tensors[program->outputs[index].tensor] : NULL;
}
