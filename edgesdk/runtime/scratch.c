/* Halide's allocator, served from the calling thread's planned scratch. The compiler has sized that to fit. */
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
