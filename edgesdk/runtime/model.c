/* Opens, describes and closes a model. All of its memory is set aside here. */
#define _GNU_SOURCE
#include "model.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The loader would take a path through a switched `current` link for the old release. */
static int resolve(const char *folder, char resolved[PATH_MAX]) {
    if (!folder) return edgesdk_fail("no folder was given");
    return realpath(folder, resolved) ? 0 : edgesdk_fail("cannot open %s: %s", folder, strerror(errno));
}

#ifdef EDGESDK_LINKED
extern const edgesdk_program edgesdk_compiled_program;

static int load_program(edgesdk_model *model, const char *folder) {
    (void)folder;
    model->program = &edgesdk_compiled_program;
    return 0;
}

static void unload_program(edgesdk_model *model) { (void)model; }
#else
static int load_program(edgesdk_model *model, const char *folder) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/model.so", folder);
    if (!(model->library = dlopen(path, RTLD_NOW | RTLD_LOCAL)))
        return edgesdk_fail(access(path, R_OK) ? "%s" : "%s (is it built for another kind of CPU?)", dlerror());
    if (!(model->program = dlsym(model->library, "edgesdk_compiled_program"))) return edgesdk_fail("%s", dlerror());
    if (model->program->format != EDGESDK_FORMAT)
        return edgesdk_fail("the model has format %d, and this library reads format %d", model->program->format,
                            EDGESDK_FORMAT);
    return 0;
}

static void unload_program(edgesdk_model *model) {
    if (model->library) dlclose(model->library);
}
#endif

static int map_weights(edgesdk_model *model, const char *folder) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/weights.bin", folder);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return edgesdk_fail("cannot open %s: %s", path, strerror(errno));
    size_t size = model->program->weight_bytes;
    int is_whole = lseek(file, 0, SEEK_END) == (off_t)size;
    void *weights = is_whole && size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
    close(file);
    if (!is_whole) return edgesdk_fail("%s is damaged, or another model's: it should have %zu bytes", path, size);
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
    model->steps = allocate((size_t)program->step_count * sizeof *model->steps);
    model->contexts = allocate((size_t)model->threads * sizeof *model->contexts);
    if (!model->steps || !model->contexts) return edgesdk_fail("out of memory");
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

static int prepare(edgesdk_model *model, const char *folder, edgesdk_options options) {
    if (!options.threads) options.threads = 1;
    if (options.threads < 1 || options.threads > EDGESDK_MAX_THREADS)
        return edgesdk_fail("threads must be from 1 to %d, not %d", EDGESDK_MAX_THREADS, options.threads);
    model->threads = options.threads;
    if (load_program(model, folder) || edgesdk_check_cpu(model->program) || map_weights(model, folder) ||
        allocate_memory(model, &options))
        return -1;
    if (!(model->team = edgesdk_team_start(&options)))
        return edgesdk_fail("cannot start threads with these cores and this priority: %s", strerror(errno));
    return edgesdk_prepare_steps(model);
}

edgesdk_model *edgesdk_open_with(const char *folder, const edgesdk_options *options, edgesdk_hook python, void *user) {
    char resolved[PATH_MAX];
    if (resolve(folder, resolved)) return NULL;
    edgesdk_model *model = calloc(1, sizeof *model);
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
    edgesdk_fail("%s/weights.bin is damaged, or another model's", resolved);
    return NULL;
}

int edgesdk_spaces(const char *folder, edgesdk_space spaces[EDGESDK_MAX_SPACES]) {
    char resolved[PATH_MAX];
    edgesdk_model model = {0};
    int failed = resolve(folder, resolved) || edgesdk_check_release(resolved) || load_program(&model, resolved);
    int count = failed ? -1 : model.program->space_count;
    for (int i = 0; i < count; i++) spaces[i] = model.program->spaces[i];
    unload_program(&model);
    return count;
}

void edgesdk_close(edgesdk_model *model) {
    if (!model) return;
    edgesdk_team_stop(model->team);
    for (int index = 0; model->steps && index < model->program->step_count; index++) {
        const edgesdk_call *call = model->program->steps[index].call;
        if (model->steps[index].opened && call->kernel->close) call->kernel->close(model->steps[index].instance);
    }
    for (int i = 0; model->contexts && i < model->threads; i++) free(model->contexts[i].scratch);
    for (int i = 0; i < EDGESDK_MAX_SPACES; i++) free(model->owned_spaces[i]);
    if (model->weights) munmap(model->weights, model->program->weight_bytes);
    unload_program(model);
    free(model->contexts);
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
/* Walks the steps of a frame. */
#include <string.h>

#include "model.h"

uint8_t *edgesdk_space_data(const edgesdk_model *model, int space) {
    return space == EDGESDK_WEIGHTS ? model->weights : model->spaces[space];
}

static uint8_t *at(const edgesdk_model *model, edgesdk_address address) {
    return edgesdk_space_data(model, address.space) + address.offset;
}

static void crop(edgesdk_buffer *buffer, edgesdk_dimension *dimension, int64_t begin, int64_t end) {
    buffer->host += (begin - dimension->min) * dimension->stride * ((buffer->type_bits + 7) / 8);
    dimension->min = (int32_t)begin;
    dimension->extent = (int32_t)(end - begin);
}

/* Calls one of the current step's functions for a part of its outputs. */
static int call_with_buffers(edgesdk_model *model, int (*function)(void **), int thread, int part, int parts) {
    const edgesdk_step *step = &model->program->steps[model->current_step];
    const edgesdk_call *call = step->call;
    edgesdk_context *context = &model->contexts[thread];
    int count = call->argument_count, first_output = count - call->output_count;
    edgesdk_buffer buffers[count];
    edgesdk_dimension cropped[call->output_count][EDGESDK_MAX_RANK];
    void *arguments[count + 1];
    context->instance = &model->steps[model->current_step].instance;
    arguments[0] = &context;
    for (int i = 0; i < count; i++) {
        const edgesdk_layout *layout = &call->layouts[i];
        edgesdk_buffer *buffer = arguments[i + 1] = &buffers[i];
        *buffer = (edgesdk_buffer){.host = at(model, step->arguments[i]), .type_code = layout->type_code,
                                   .type_bits = layout->type_bits, .type_lanes = 1, .rank = layout->rank,
                                   .dimensions = layout->dimensions};
        if (i < first_output || (call->row_axis < 0 && parts == 1)) continue;
        edgesdk_dimension *dimensions = cropped[i - first_output];
        buffer->dimensions = memcpy(dimensions, layout->dimensions, (size_t)layout->rank * sizeof *dimensions);
        if (call->row_axis >= 0) crop(buffer, &dimensions[call->row_axis], step->begin, step->end);
        if (parts == 1) continue;
        edgesdk_dimension *shared = &dimensions[call->split_axis];
        int64_t granules = shared->extent / call->granule;
        int64_t begin = (granules * part + parts - 1) / parts * call->granule;
        int64_t end = part + 1 == parts ? shared->extent : (granules * (part + 1) + parts - 1) / parts * call->granule;
        crop(buffer, shared, shared->min + begin, shared->min + end);
    }
    return function(arguments);
}

static int run_part(void *job, int thread, int part, int parts) {
    edgesdk_model *model = job;
    return call_with_buffers(model, model->program->steps[model->current_step].call->kernel->run, thread, part, parts);
}

static int most_parts(const edgesdk_step *step) {
    const edgesdk_call *call = step->call;
    if (call->split_axis == call->row_axis) return (int)((step->end - step->begin) / call->granule);
    return call->layouts[call->argument_count - 1].dimensions[call->split_axis].extent / call->granule;
}

static int share(edgesdk_model *model, edgesdk_task task, void *job, int parts) {
    model->is_sharing = 1;
    int result = edgesdk_team_share(model->team, task, job, parts, &model->steps[model->current_step].pace);
    model->is_sharing = 0;
    return result;
}

typedef struct {
    edgesdk_context *owner;
    edgesdk_share_task task;
    void *job;
} kernel_job;

static int run_kernel_job(void *argument, int thread, int part, int parts) {
    kernel_job *shared = argument;
    edgesdk_context *mine = &shared->owner->model->contexts[thread];
    if (thread) mine->instance = shared->owner->instance;
    return shared->task(shared->job, mine, part, parts);
}

static int share_for_kernel(edgesdk_context *self, edgesdk_share_task task, void *job, int parts) {
    edgesdk_model *model = self->model;
    if (model->is_sharing || !model->steps[model->current_step].opened) return task(job, self, 0, 1);
    return share(model, run_kernel_job, &(kernel_job){self, task, job}, parts);
}

static int run_kernel(edgesdk_model *model, const edgesdk_step *step) {
    if (model->threads == 1 || step->call->split_axis < 0) return run_part(model, 0, 0, 1);
    return share(model, run_part, model, most_parts(step));
}

static int run_frame(void *argument) {
    edgesdk_model *model = argument;
    for (int index = model->current_step; index < model->end_step; index++) {
        const edgesdk_step *step = &model->program->steps[index];
        int result = 0;
        model->current_step = index;
        if (step->kind == EDGESDK_STEP_KERNEL)
            result = run_kernel(model, step);
        else if (step->kind == EDGESDK_STEP_MOVE)
            memmove(at(model, step->arguments[1]), at(model, step->arguments[0]), (size_t)step->end);
        else if (step->kind == EDGESDK_STEP_PYTHON)
            result = model->python(model->python_user, index);
        if (!result && model->observer) result = model->observer(model->observer_user, index);
        if (result) return result;
    }
    return 0;
}

static int fail_in_step(edgesdk_model *model, int code) {
    int layer = model->program->steps[model->current_step].layer;
    const char *why = "";
    for (int thread = 0; thread < model->threads; thread++)
        if (model->contexts[thread].error[0]) why = model->contexts[thread].error;
    edgesdk_fail("layer '%s' failed with code %d%s%s", layer < 0 ? "(a copy)" : model->program->layers[layer], code,
                 *why ? ": " : "", why);
    for (int thread = 0; thread < model->threads; thread++)
        model->contexts[thread].error[0] = 0, model->contexts[thread].block_count = 0;
    return -1;
}

int edgesdk_run_steps(edgesdk_model *model, int begin, int end) {
    if (!model) return edgesdk_fail("the model is not open");
    model->current_step = begin;
    model->end_step = end;
    int result = edgesdk_team_run(model->team, run_frame, model);
    return result ? fail_in_step(model, result) : 0;
}

int edgesdk_run(edgesdk_model *model, const void *const *inputs, void *const *outputs) {
    if (!model) return edgesdk_fail("the model is not open");
    const edgesdk_program *program = model->program;
    for (int i = 0; i < program->input_count; i++)
        if (!inputs || !inputs[i]) return edgesdk_fail("input %d has no buffer", i);
    for (int i = 0; i < program->output_count; i++)
        if (!outputs || !outputs[i]) return edgesdk_fail("output %d has no buffer", i);
    for (int i = 0; i < program->input_count; i++)
        memcpy(at(model, program->inputs[i].address), inputs[i], edgesdk_input(model, i)->bytes);
    if (edgesdk_run_steps(model, 0, program->step_count)) return -1;
    for (int i = 0; i < program->output_count; i++)
        memcpy(outputs[i], at(model, program->outputs[i].address), edgesdk_output(model, i)->bytes);
    return 0;
}

static void reset_state(edgesdk_model *model) {
    for (int i = 0; i < model->program->state_count; i++) {
        const edgesdk_state *state = &model->program->states[i];
        memcpy(at(model, state->address), at(model, state->initial), state->size);
    }
}

void edgesdk_reset(edgesdk_model *model) {
    reset_state(model);
    if (model->python) model->python(model->python_user, EDGESDK_RESET);
}

int edgesdk_prepare_steps(edgesdk_model *model) {
    reset_state(model);
    for (int thread = 0; thread < model->threads; thread++) model->contexts[thread].share = share_for_kernel;
    for (int index = 0; index < model->program->step_count; index++) {
        const edgesdk_step *step = &model->program->steps[index];
        model->current_step = index;
        if (step->kind == EDGESDK_STEP_PYTHON && !model->python)
            return edgesdk_fail("layer '%s' runs in Python: use edgesdk_runtime.py",
                                model->program->layers[step->layer]);
        if (step->kind != EDGESDK_STEP_KERNEL) continue;
        int result = step->call->kernel->open ? call_with_buffers(model, step->call->kernel->open, 0, 0, 1) : 0;
        if (result) return fail_in_step(model, result);
        model->steps[index].opened = 1;
    }
    return 0;
}

void edgesdk_observe(edgesdk_model *model, edgesdk_hook observer, void *user) {
    model->observer = observer;
    model->observer_user = user;
}
