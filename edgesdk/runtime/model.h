/* An open model. Not public. */
#ifndef EDGESDK_MODEL_H
#define EDGESDK_MODEL_H

#include "checks.h"
#include "threads.h"

typedef struct {
    edgesdk_pace pace;
    void *instance;
    int opened;
} edgesdk_step_state;

struct edgesdk_model {
    const edgesdk_program *program;
    void *library;
    uint8_t *weights;
    uint8_t *spaces[EDGESDK_MAX_SPACES], *owned_spaces[EDGESDK_MAX_SPACES];
    int threads;
    edgesdk_team *team;
    edgesdk_context *contexts;
    edgesdk_step_state *steps;
    edgesdk_hook python, observer;
    void *python_user, *observer_user;
    int current_step, end_step, is_sharing;
};

/* Sets the state to its first value, and opens each kernel. */
EDGESDK_INTERNAL int edgesdk_prepare_steps(edgesdk_model *model);

#endif
