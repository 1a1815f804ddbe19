/* Which of a step's outputs a thread's part stands for. */
#ifndef EDGESDK_PATCHES_H
#define EDGESDK_PATCHES_H

#include "program.h"
#include "threads.h"

#define EDGESDK_MAX_PATCHES 3

/* The indices that threads share out, as in edgesdk_job. */
typedef struct {
    int extent, granule;
} edgesdk_span;

/* A range on the split axis, and one on the inner axis unless that is -1. They count from the step's own beginning. */
typedef struct {
    int axes[2], begin[2], end[2];
} edgesdk_patch;

/* Its extent is 0 for a step that has no split. */
EDGESDK_INTERNAL edgesdk_span edgesdk_shared_span(const edgesdk_step *step);

/* Fills in the patches for the indices `begin` up to `end` of the shared span, and returns how many there are. */
EDGESDK_INTERNAL int edgesdk_patches(const edgesdk_step *step, int begin, int end, edgesdk_patch patches[]);

#endif
