/* A model's own team of threads. */
#ifndef EDGESDK_THREADS_H
#define EDGESDK_THREADS_H

#include "edgesdk.h"

#define EDGESDK_MAX_THREADS 64
#define EDGESDK_INTERNAL __attribute__((visibility("hidden")))

typedef struct edgesdk_team edgesdk_team;

/* Work that threads can share: the indices from 0 up to `extent`. Each thread gets a multiple of `granule` of them;
 * the last, the rest too. */
typedef struct edgesdk_job {
    /* Does the indices from `begin` up to `end`. `thread` says whose scratch to use. Returns 0 on success. */
    int (*run)(const struct edgesdk_job *job, int thread, int begin, int end);
    void *argument;
    int step, extent, granule;
    uint64_t alone_ns; /* how long it takes one thread, as the team has learnt; starts at 0 */
    /* May be NULL. A thread calls it while it waits for the job before, to fetch what it will need into its caches. */
    void (*prefetch)(const struct edgesdk_job *job);
} edgesdk_job;

/* Returns NULL and sets errno if the threads, their cores or their priority are refused. */
EDGESDK_INTERNAL edgesdk_team *edgesdk_team_start(const edgesdk_options *options);
EDGESDK_INTERNAL void edgesdk_team_stop(edgesdk_team *team);

/* In the child of a fork: forgets the threads, which stayed with the parent, and starts a team to replace them. */
EDGESDK_INTERNAL void edgesdk_team_disown(edgesdk_team *team);
EDGESDK_INTERNAL edgesdk_team *edgesdk_team_start_like(const edgesdk_team *team);

/* Runs `frame` as thread 0: on the caller's thread, unless the team has cores or a priority of its own.
 * `is_whole` says that it runs all steps, and so takes the same time as the other calls that do. */
EDGESDK_INTERNAL int edgesdk_team_run(edgesdk_team *team, int (*frame)(void *), void *argument, int is_whole);

/* From within `frame`: does the first of `count` jobs, in parts if that is quicker, and then as many of the next as are
 * worth sharing too. Each is complete before the next begins. All but the first must last as long as the team.
 * `last` gets the index of the last that was run. Returns a failing part's result, or 0. */
EDGESDK_INTERNAL int edgesdk_team_share(edgesdk_team *team, edgesdk_job *jobs, int count, int *last);

/* The job that the team's threads are sharing just now, or NULL. */
EDGESDK_INTERNAL const edgesdk_job *edgesdk_team_job(const edgesdk_team *team);

#endif
