/* What Halide's code needs of a runtime. Memory comes from the calling thread's scratch, which is planned to fit. */
#include "program.h"

void *halide_malloc(void *user_context, size_t size) {
    edgesdk_context *context = user_context;
    int count = context->block_count;
    uint8_t *begin = count ? context->blocks[count - 1].end : context->scratch;
    size = (size + EDGESDK_ALIGNMENT - 1) / EDGESDK_ALIGNMENT * EDGESDK_ALIGNMENT;
    if (count == EDGESDK_MAX_BLOCKS || size > (size_t)(context->scratch + context->scratch_bytes - begin)) return NULL;
    context->blocks[count].begin = begin;
    context->blocks[count].end = begin + size;
    context->block_count++;
    return begin;
}

void halide_free(void *user_context, void *pointer) {
    edgesdk_context *context = user_context;
    int kept = 0;
    for (int i = 0; i < context->block_count; i++)
        if (context->blocks[i].begin != pointer) context->blocks[kept++] = context->blocks[i];
    context->block_count = kept;
}

/* A custom layer's `parallel()` loop, on the model's own threads. Each iteration gets its thread's scratch. */
typedef struct {
    int (*body)(void *user_context, int index, uint8_t *closure);
    int first, count;
    uint8_t *closure;
} parallel_loop;

static int run_iterations(void *job, edgesdk_context *context, int part, int parts) {
    const parallel_loop *loop = job;
    int result = 0, end = (int)((int64_t)loop->count * (part + 1) / parts);
    for (int index = (int)((int64_t)loop->count * part / parts); index < end && !result; index++)
        result = loop->body(context, loop->first + index, loop->closure);
    return result;
}

int halide_do_par_for(void *user_context, int (*body)(void *, int, uint8_t *), int first, int count, uint8_t *closure) {
    edgesdk_context *context = user_context;
    return context->share(context, run_iterations, &(parallel_loop){body, first, count, closure}, count);
}
