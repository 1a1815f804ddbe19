/* An open model. Not public. */
#ifndef EDGESDK_MODEL_H
#define EDGESDK_MODEL_H

#include <stdatomic.h>

#include "checks.h"
#include "threads.h"

typedef struct {
    void *instance;
    int opened;
} edgesdk_step_state;

struct edgesdk_model {
    const edgesdk_program *program;
    const edgesdk_limits *limits;
    const edgesdk_route *route; /* NULL unless it is in use */
    void *library;
    uint8_t *weights;
    uint8_t *spaces[EDGESDK_MAX_SPACES], *owned_spaces[EDGESDK_MAX_SPACES];
    int threads;
    edgesdk_team *team;
    edgesdk_context *contexts;
    edgesdk_step_state *steps;
    edgesdk_job *jobs; /* with several threads: one for each of the program's steps, then for each of the route's */
    edgesdk_hook python, observer;
    void *python_user, *observer_user;
    const void *const *inputs; /* the application's buffers, which a frame begins by copying; or NULL */
    char gap[128]; /* every thread reads what is above, so it shares no cache line with what each step writes */
    int current_step, end_step, is_sharing;
    /* What fork.c keeps. A model is busy from just before it enters a frame. */
    edgesdk_model *next_open;
    atomic_int is_busy;
    int is_in_frame, is_inherited, has_torn_state;
};

/* Sets the state to its first value, and opens each kernel. */
EDGESDK_INTERNAL int edgesdk_prepare_steps(edgesdk_model *model);

/* A registered model survives a fork. */
EDGESDK_INTERNAL void edgesdk_register(edgesdk_model *model);
EDGESDK_INTERNAL void edgesdk_unregister(edgesdk_model *model);

/* A fork by another thread waits while the model is between these two calls. */
EDGESDK_INTERNAL void edgesdk_hold_forks(edgesdk_model *model);
EDGESDK_INTERNAL void edgesdk_allow_forks(edgesdk_model *model);

/* Readies an inherited model for its first frame in the child. Returns 0 on success. */
EDGESDK_INTERNAL int edgesdk_resume_after_fork(edgesdk_model *model);

#endif
