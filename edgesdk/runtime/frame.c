/* Walks the steps of a frame. */
#include <string.h>

#include "model.h"
#include "patches.h"

#define COPY_BLOCK_BYTES 4096
#define LEAST_SHARED_BLOCKS 8 /* of an input, to be worth another thread's while */
#define CODE_BYTES 4096       /* of a usual kernel, whose body lies just before its entry */
#define LINE_BYTES 64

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

/* Calls one of a step's functions for a patch of its outputs; for all, if that is NULL. */
static int call_with_buffers(edgesdk_model *model, int index, int (*function)(void **), int thread,
                             const edgesdk_patch *patch) {
    const edgesdk_step *step = &model->program->steps[index];
    const edgesdk_call *call = step->call;
    edgesdk_context *context = &model->contexts[thread];
    int count = call->argument_count, first_output = count - call->output_count;
    edgesdk_buffer buffers[count];
    edgesdk_dimension cropped[call->output_count][EDGESDK_MAX_RANK];
    void *arguments[count + 1];
    context->instance = &model->steps[index].instance;
    arguments[0] = &context;
    for (int i = 0; i < count; i++) {
        const edgesdk_layout *layout = &call->layouts[i];
        edgesdk_buffer *buffer = arguments[i + 1] = &buffers[i];
        *buffer = (edgesdk_buffer){.host = at(model, step->arguments[i]), .type_code = layout->type_code,
                                   .type_bits = layout->type_bits, .type_lanes = 1, .rank = layout->rank,
                                   .dimensions = layout->dimensions};
        if (i < first_output || (call->row_axis < 0 && !patch)) continue;
        edgesdk_dimension *dimensions = cropped[i - first_output];
        buffer->dimensions = memcpy(dimensions, layout->dimensions, (size_t)layout->rank * sizeof *dimensions);
        if (call->row_axis >= 0) crop(buffer, &dimensions[call->row_axis], step->begin, step->end);
        for (int level = 0; patch && level < 2 && patch->axes[level] >= 0; level++) {
            edgesdk_dimension *shared = &dimensions[patch->axes[level]];
            crop(buffer, shared, shared->min + patch->begin[level], shared->min + patch->end[level]);
        }
    }
    if (!call->band) return function(arguments);
    edgesdk_dimension *rows = &cropped[0][call->row_axis];
    int result = 0;
    for (int64_t begin = rows->min, end = begin + rows->extent; begin < end && !result; begin += call->band) {
        int64_t last = end - call->least;
        crop(&buffers[first_output], rows, begin < last ? begin : last,
             begin + call->band < end ? begin + call->band : end);
        result = function(arguments);
    }
    return result;
}

static int run_kernel_part(const edgesdk_job *job, int thread, int begin, int end) {
    edgesdk_model *model = job->argument;
    const edgesdk_step *step = &model->program->steps[job->step];
    edgesdk_patch patches[EDGESDK_MAX_PATCHES];
    int count = edgesdk_patches(step, begin, end, patches), result = 0;
    for (int i = 0; i < count && !result; i++)
        result = call_with_buffers(model, job->step, step->call->kernel->run, thread, &patches[i]);
    return result;
}

/* A kernel's code and tables have left the caches since the last frame, and each thread would wait for them in full. */
static void prefetch_kernel(const edgesdk_job *job) {
    const edgesdk_model *model = job->argument;
    const edgesdk_step *step = &model->program->steps[job->step];
    const edgesdk_call *call = step->call;
    for (int i = 0; i < call->argument_count; i++)
        if (step->arguments[i].space == EDGESDK_WEIGHTS) __builtin_prefetch(at(model, step->arguments[i]), 0, 2);
    __builtin_prefetch(call->layouts[call->argument_count - 1].dimensions);
    uintptr_t entry = (uintptr_t)call->kernel->run;
    for (uintptr_t line = entry - CODE_BYTES; line <= entry; line += LINE_BYTES) __builtin_prefetch((void *)line, 0, 2);
}

/* Does the first of the jobs, and perhaps more. `last` gets the index of the last, which becomes the current step. */
static int share(edgesdk_model *model, edgesdk_job *jobs, int count, int *last) {
    model->is_sharing = 1;
    int result = edgesdk_team_share(model->team, jobs, count, last);
    model->is_sharing = 0;
    model->current_step = jobs[*last].step;
    return result;
}

/* A job that a kernel shares out itself. It has one index for each part. */
typedef struct {
    edgesdk_context *owner;
    edgesdk_share_task task;
    void *job;
} kernel_job;

static int run_kernel_job(const edgesdk_job *job, int thread, int begin, int end) {
    kernel_job *shared = job->argument;
    edgesdk_context *mine = &shared->owner->model->contexts[thread];
    if (thread) mine->instance = shared->owner->instance;
    return shared->task(shared->job, mine, begin, end - begin == job->extent ? 1 : job->extent);
}

static int share_for_kernel(edgesdk_context *self, edgesdk_share_task task, void *job, int most_parts) {
    edgesdk_model *model = self->model;
    int index = model->current_step;
    if (model->threads == 1 || model->is_sharing || !model->steps[index].opened) return task(job, self, 0, 1);
    int parts = most_parts < model->threads ? most_parts : model->threads;
    edgesdk_job shared = {run_kernel_job, &(kernel_job){self, task, job}, index, parts, 1, model->jobs[index].alone_ns};
    int result = share(model, &shared, 1, &(int){0});
    model->jobs[index].alone_ns = shared.alone_ns;
    return result;
}

typedef struct {
    uint8_t *target;
    const uint8_t *source;
    size_t size;
} copy_job;

static int copy_blocks(const edgesdk_job *job, int thread, int begin, int end) {
    (void)thread;
    const copy_job *copy = job->argument;
    size_t from = (size_t)begin * COPY_BLOCK_BYTES;
    size_t to = end == job->extent ? copy->size : (size_t)end * COPY_BLOCK_BYTES;
    memcpy(copy->target + from, copy->source + from, to - from);
    return 0;
}

/* One thread alone would have to fetch the arena's lines from the others' caches, and they to fetch them back. */
static void copy_inputs(edgesdk_model *model) {
    for (int i = 0; i < model->program->input_count; i++) {
        uint8_t *target = at(model, model->program->inputs[i].address);
        copy_job copy = {target, model->inputs[i], edgesdk_input(model, i)->bytes};
        int blocks = (int)(copy.size / COPY_BLOCK_BYTES);
        edgesdk_job job = {copy_blocks, &copy, .extent = blocks < LEAST_SHARED_BLOCKS ? 1 : blocks, .granule = 1};
        edgesdk_team_share(model->team, &job, 1, &(int){0});
    }
}

static int is_whole_frame(const edgesdk_model *model) {
    return model->current_step == 0 && model->end_step == model->program->step_count;
}

static int run_frame(void *argument) {
    edgesdk_model *model = argument;
    if (model->inputs) copy_inputs(model);
    const edgesdk_route *route = is_whole_frame(model) && !model->observer ? model->route : NULL;
    edgesdk_job *jobs = route ? &model->jobs[model->program->step_count] : model->jobs;
    for (int place = model->current_step, end = route ? route->length : model->end_step; place < end; place++) {
        int index = model->current_step = route ? route->steps[place] : place, result = 0, further = 0;
        const edgesdk_step *step = &model->program->steps[index];
        if (model->threads > 1 && jobs[place].extent)
            result = share(model, &jobs[place], model->observer ? 1 : end - place, &further);
        else if (step->kind == EDGESDK_STEP_KERNEL)
            result = call_with_buffers(model, index, step->call->kernel->run, 0, NULL);
        else if (step->kind == EDGESDK_STEP_MOVE)
            memmove(at(model, step->arguments[1]), at(model, step->arguments[0]), (size_t)step->end);
        else if (step->kind == EDGESDK_STEP_PYTHON)
            result = model->python(model->python_user, index);
        if (!result && model->observer) result = model->observer(model->observer_user, index);
        if (result) return result;
        place += further;
    }
    return 0;
}

const char *edgesdk_running_layer(const edgesdk_model *model) {
    if (!model->is_in_frame) return NULL;
    const edgesdk_job *shared = edgesdk_team_job(model->team);
    int layer = model->program->steps[shared ? shared->step : model->current_step].layer;
    return layer < 0 ? NULL : model->program->layers[layer];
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

static int run_steps(edgesdk_model *model, const void *const *inputs, int begin, int end) {
    if (model->is_inherited && edgesdk_resume_after_fork(model)) return -1;
    edgesdk_hold_forks(model);
    model->inputs = inputs;
    model->current_step = begin;
    model->end_step = end;
    int result = edgesdk_team_run(model->team, run_frame, model, is_whole_frame(model));
    if (result) result = fail_in_step(model, result);
    edgesdk_allow_forks(model);
    return result;
}

int edgesdk_run_steps(edgesdk_model *model, int begin, int end) {
    return model ? run_steps(model, NULL, begin, end) : edgesdk_fail("the model is not open");
}

int edgesdk_run(edgesdk_model *model, const void *const *inputs, void *const *outputs) {
    if (!model) return edgesdk_fail("the model is not open");
    const edgesdk_program *program = model->program;
    for (int i = 0; i < program->input_count; i++)
        if (!inputs || !inputs[i]) return edgesdk_fail("input %d has no buffer", i);
    for (int i = 0; i < program->output_count; i++)
        if (!outputs || !outputs[i]) return edgesdk_fail("output %d has no buffer", i);
    if (run_steps(model, inputs, 0, program->step_count)) return -1;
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
    edgesdk_hold_forks(model);
    reset_state(model);
    model->has_torn_state = 0;
    edgesdk_allow_forks(model);
    if (model->python) model->python(model->python_user, EDGESDK_RESET);
}

static void list_jobs(edgesdk_model *model) {
    int count = model->program->step_count;
    for (int place = 0; place < count + (model->route ? model->route->length : 0); place++) {
        int index = place < count ? place : model->route->steps[place - count];
        edgesdk_span span = edgesdk_shared_span(&model->program->steps[index]);
        model->jobs[place] = (edgesdk_job){run_kernel_part, model, index, span.extent, span.granule, 0, prefetch_kernel};
    }
}

int edgesdk_prepare_steps(edgesdk_model *model) {
    reset_state(model);
    if (model->threads > 1) list_jobs(model);
    for (int thread = 0; thread < model->threads; thread++) model->contexts[thread].share = share_for_kernel;
    for (int index = 0; index < model->program->step_count; index++) {
        const edgesdk_step *step = &model->program->steps[index];
        model->current_step = index;
        if (step->kind == EDGESDK_STEP_PYTHON && !model->python)
            return edgesdk_fail("layer '%s' runs in Python: use edgesdk_runtime.py",
                                model->program->layers[step->layer]);
        if (step->kind != EDGESDK_STEP_KERNEL) continue;
        int result = step->call->kernel->open ? call_with_buffers(model, index, step->call->kernel->open, 0, NULL) : 0;
        if (result) return fail_in_step(model, result);
        model->steps[index].opened = 1;
    }
    return 0;
}

void edgesdk_observe(edgesdk_model *model, edgesdk_hook observer, void *user) {
    model->observer = observer;
    model->observer_user = user;
}
