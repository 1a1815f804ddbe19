/* Shares steps between threads. They go through a run of steps together, each waiting for the others' parts of one
   step before it begins its own of the next. They spin within a frame, and sleep between frames. */
#define _GNU_SOURCE
#include "threads.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define STACK_BYTES (1 << 20) /* musl's default is 128 KB */
#define SPIN_NS 1000000       /* an idle helper sleeps after this long */
#define YIELD_NS 30000        /* a longer wait yields, or two threads on one core would starve each other */
#define SPINS_A_ROUND 64      /* between looks at the clock */
#define SHORTEST_SHARED_NS 2500 /* handing a step over and back takes up to 1000 */
#define SPEED_JOBS 32           /* a thread's speed is an average over about this many */
#define TRIAL_FRAMES 3
#define LONG_FRAME_NS 10000000 /* one such frame is trial enough */
#define FRAMES_BETWEEN_TRIALS 256
#define LINE 128 /* some cores fetch cache lines in pairs */

/* Jobs are numbered from 1, and each member has a part of every job, which may be empty.
   Moving a cache line between cores is most of a hand-off's cost, so each line here has one usual writer. */
typedef struct {
    /* The last jobs of which this member's part was taken, and finished. */
    _Alignas(LINE) _Atomic uint64_t taken;
    _Alignas(LINE) _Atomic uint64_t finished;
    /* Faster threads get larger parts: cores may be of different kinds, or share their units with other work.
       Job n is dealt by speeds[n % 2], while those for the next are written. */
    float speeds[2];
    _Alignas(LINE) atomic_int asleep;
    sem_t wake;
    pthread_t thread;
    edgesdk_team *team;
    int index, started;
} member;

struct edgesdk_team {
    edgesdk_options options;
    atomic_int stopping, refusal;
    /* The first job on offer that failed, or 0, and its result. */
    _Atomic uint64_t failed;
    int failure;
    /* The jobs on offer have the numbers from `first` to `last`. */
    _Alignas(LINE) _Atomic uint64_t last;
    uint64_t first;
    const edgesdk_job *jobs;
    _Alignas(LINE) sem_t answered;
    int (*frame)(void *);
    void *frame_argument;
    int frame_result;
    /* Frames are shared or not, whichever has been faster. Both give the same bytes. */
    int is_sharing, is_trial, frames_left;
    uint64_t frame_ns[2];
    member members[];
};

static uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void await(sem_t *semaphore) {
    while (sem_wait(semaphore) && errno == EINTR) {}
}

static void rouse(member *helper) {
    if (atomic_load_explicit(&helper->asleep, memory_order_relaxed) && atomic_exchange(&helper->asleep, 0))
        sem_post(&helper->wake);
}

typedef struct {
    unsigned spins;
    uint64_t since, elapsed_ns;
} waiting;

/* One turn of a busy wait. Returns whether it ended a round. */
static int spin(waiting *wait) {
#ifdef __x86_64__
    __builtin_ia32_pause(); /* leaves the core to its other hardware thread */
#endif
    if (++wait->spins % SPINS_A_ROUND) return 0;
    uint64_t now = now_ns();
    if (!wait->since) wait->since = now;
    wait->elapsed_ns = now - wait->since;
    if (wait->elapsed_ns > YIELD_NS) sched_yield();
    return 1;
}

static int parts_of(const edgesdk_team *team, const edgesdk_job *job) {
    int granules = job->extent / job->granule;
    return granules < team->options.threads ? granules : team->options.threads;
}

/* Deals out a job's granules so that the last thread to finish does so soonest. */
static void deal(const edgesdk_job *job, const float speeds[], int parts, int counts[]) {
    int has_rest = job->extent % job->granule != 0, left = job->extent / job->granule + has_rest;
    float total_speed = 0;
    for (int part = 0; part < parts; part++) total_speed += speeds[part];
    /* Each needs a whole granule. These first counts stay below what is fair, so that some are left. */
    float fair = (float)(left - parts - has_rest) / total_speed * 0.9999f;
    for (int part = 0; part < parts; part++) {
        int least = 1 + (has_rest && part == parts - 1), count = (int)(fair * speeds[part]);
        left -= counts[part] = count > least ? count : least;
    }
    for (; left > 0; left--) {
        int best = 0;
        for (int part = 1; part < parts; part++)
            if ((float)(counts[part] + 1) * speeds[best] < (float)(counts[best] + 1) * speeds[part]) best = part;
        counts[best]++;
    }
}

/* Returns how fast that was, relative to one thread alone, or 0 if that is unknown. */
static float run_part(edgesdk_team *team, uint64_t number, int part, int thread) {
    const edgesdk_job *job = &team->jobs[number - team->first];
    int parts = parts_of(team, job), counts[EDGESDK_MAX_THREADS], begin = 0;
    if (part >= parts || atomic_load_explicit(&team->failed, memory_order_relaxed)) return 0;
    float speeds[EDGESDK_MAX_THREADS];
    for (int each = 0; each < parts; each++) speeds[each] = team->members[each].speeds[number % 2];
    deal(job, speeds, parts, counts);
    for (int earlier = 0; earlier < part; earlier++) begin += counts[earlier] * job->granule;
    int end = part == parts - 1 ? job->extent : begin + counts[part] * job->granule;
    uint64_t start = now_ns();
    int result = job->run(job, thread, begin, end);
    float busy_ns = (float)(now_ns() - start + 1);
    if (result && atomic_compare_exchange_strong(&team->failed, &(uint64_t){0}, number)) team->failure = result;
    return (float)job->alone_ns * (float)(end - begin) / ((float)job->extent * busy_ns);
}

/* Does a part of a job whose forerunner is complete, unless another thread has taken it. Returns whether it did. */
static int take(edgesdk_team *team, uint64_t number, int part, int thread) {
    member *owner = &team->members[part];
    uint64_t before = number - 1;
    if (atomic_load_explicit(&owner->taken, memory_order_relaxed) != before ||
        !atomic_compare_exchange_strong(&owner->taken, &before, number))
        return 0;
    float seen = run_part(team, number, part, thread), speed = owner->speeds[number % 2];
    owner->speeds[(number + 1) % 2] = seen && part == thread ? speed + (seen - speed) / SPEED_JOBS : speed;
    int has_next = part == thread && number < atomic_load_explicit(&team->last, memory_order_relaxed);
    const edgesdk_job *next = has_next ? &team->jobs[number + 1 - team->first] : NULL;
    atomic_store_explicit(&owner->finished, number, memory_order_release);
    if (next && next->prefetch) next->prefetch(next);
    return 1;
}

static int has_finished(const member *each, uint64_t number) {
    return atomic_load_explicit(&each->finished, memory_order_acquire) >= number;
}

/* It looks at every member, so that their lines are fetched at the same time. */
static int is_complete(const edgesdk_team *team, uint64_t number) {
    int all = 1;
    for (int part = 0; part < team->options.threads; part++) all &= has_finished(&team->members[part], number);
    return all;
}

static void help(member *self) {
    edgesdk_team *team = self->team;
    for (waiting idle = {0}; !atomic_load_explicit(&team->stopping, memory_order_relaxed);) {
        uint64_t done = atomic_load_explicit(&self->finished, memory_order_relaxed);
        int is_offered = atomic_load_explicit(&team->last, memory_order_acquire) > done;
        if (is_complete(team, done) && is_offered && take(team, done + 1, self->index, self->index)) {
            idle = (waiting){0};
        } else if (spin(&idle) && idle.elapsed_ns > SPIN_NS && !is_offered) {
            /* An offer that is made just now is missed, and thread 0 takes the first part. */
            atomic_store(&self->asleep, 1);
            await(&self->wake);
            idle = (waiting){0};
        }
    }
}

static void lead(member *self) {
    edgesdk_team *team = self->team;
    for (await(&self->wake); !atomic_load(&team->stopping); await(&self->wake)) {
        team->frame_result = team->frame(team->frame_argument);
        sem_post(&team->answered);
    }
}

/* Gives the calling thread its core and priority. Returns an errno, or 0. */
static int settle(const edgesdk_options *options, int index) {
    if (options->cores) {
        /* With a core for each thread, each is pinned to its own. */
        int own_core = __builtin_popcountll(options->cores) == options->threads, seen = 0;
        cpu_set_t allowed;
        CPU_ZERO(&allowed);
        for (int core = 0; core < 64; core++)
            if ((options->cores >> core & 1) && (seen++ == index || !own_core)) CPU_SET(core, &allowed);
        if (sched_setaffinity(0, sizeof allowed, &allowed)) return errno;
    }
    if (options->priority > 0)
        return pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){.sched_priority = options->priority});
    if (options->priority < 0 && setpriority(PRIO_PROCESS, (id_t)syscall(SYS_gettid), -options->priority)) return errno;
    return 0;
}

static void *work(void *argument) {
    member *self = argument;
    int refusal = settle(&self->team->options, self->index);
    if (refusal) atomic_store(&self->team->refusal, refusal);
    sem_post(&self->team->answered);
    (self->index ? help : lead)(self);
    return NULL;
}

edgesdk_team *edgesdk_team_start(const edgesdk_options *options) {
    size_t size = sizeof(edgesdk_team) + (size_t)options->threads * sizeof(member);
    edgesdk_team *team = aligned_alloc(_Alignof(edgesdk_team), size);
    if (!team) return NULL;
    memset(team, 0, size);
    team->options = *options;
    team->is_trial = 1;
    team->frames_left = TRIAL_FRAMES;
    for (int index = 0; index < options->threads; index++) team->members[index].speeds[1] = 1;
    sem_init(&team->answered, 0, 0);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    /* The caller's own thread keeps its cores and priority, so a team with others needs a thread 0 too. */
    int refusal = 0;
    for (int index = options->cores || options->priority ? 0 : 1; index < options->threads && !refusal; index++) {
        member *next = &team->members[index];
        next->team = team;
        next->index = index;
        sem_init(&next->wake, 0, 0);
        refusal = pthread_create(&next->thread, &attributes, work, next);
        if (refusal) break;
        next->started = 1;
        await(&team->answered);
        refusal = atomic_load(&team->refusal);
    }
    pthread_attr_destroy(&attributes);
    if (!refusal) return team;
    edgesdk_team_stop(team);
    errno = refusal;
    return NULL;
}

void edgesdk_team_stop(edgesdk_team *team) {
    if (!team) return;
    atomic_store(&team->stopping, 1);
    for (member *each = team->members; each < team->members + team->options.threads; each++) {
        if (!each->started) continue;
        sem_post(&each->wake);
        pthread_join(each->thread, NULL);
    }
    free(team);
}

void edgesdk_team_disown(edgesdk_team *team) {
    for (int index = 0; index < team->options.threads; index++) team->members[index].started = 0;
}

edgesdk_team *edgesdk_team_start_like(const edgesdk_team *team) { return edgesdk_team_start(&team->options); }

static int run_as_thread_zero(edgesdk_team *team, int (*frame)(void *), void *argument) {
    if (!team->members[0].started) return frame(argument);
    team->frame = frame;
    team->frame_argument = argument;
    sem_post(&team->members[0].wake);
    await(&team->answered);
    return team->frame_result;
}

/* Takes in a frame's time, and chooses the way of the next: the faster, with now and then a trial of the other. */
static void learn(edgesdk_team *team, uint64_t elapsed) {
    uint64_t *own = &team->frame_ns[team->is_sharing];
    if (!team->is_trial)
        *own = (15 * *own + elapsed) / 16;
    else if (team->frames_left == TRIAL_FRAMES || elapsed < *own)
        *own = elapsed;
    if (--team->frames_left > 0 && !(team->is_trial && elapsed > LONG_FRAME_NS)) return;

    uint64_t alone = team->frame_ns[0], shared = team->frame_ns[1];
    /* A trial of running alone would only add a slow frame where sharing clearly wins. */
    int stays = team->is_trial ? shared != 0 : team->is_sharing && 4 * shared < 3 * alone;
    team->is_sharing = stays ? 20 * shared < 19 * alone : !team->is_sharing;
    team->is_trial = !stays;
    team->frames_left = stays ? FRAMES_BETWEEN_TRIALS : TRIAL_FRAMES;
}

int edgesdk_team_run(edgesdk_team *team, int (*frame)(void *), void *argument, int is_whole) {
    if (team->options.threads == 1) return run_as_thread_zero(team, frame, argument);
    /* The times of parts of frames cannot be compared. */
    if (!is_whole) team->is_sharing = 1;
    uint64_t start = now_ns();
    int result = run_as_thread_zero(team, frame, argument);
    if (is_whole) learn(team, now_ns() - start);
    return result;
}

static int share(edgesdk_team *team, const edgesdk_job *jobs, int count, int *last) {
    uint64_t first = atomic_load_explicit(&team->last, memory_order_relaxed) + 1, end = first + (uint64_t)count;
    team->first = first;
    team->jobs = jobs;
    atomic_store_explicit(&team->last, end - 1, memory_order_release);
    for (uint64_t number = first; number < end; number++) {
        for (int part = 1; part < team->options.threads; part++) rouse(&team->members[part]);
        take(team, number, 0, 0);
        /* A helper that has not even begun a round from now is asleep or has lost its core. */
        for (waiting wait = {0}; !is_complete(team, number);)
            if (spin(&wait))
                for (int part = 1; part < team->options.threads; part++)
                    if (!has_finished(&team->members[part], number)) take(team, number, part, 0);
    }
    uint64_t failed = atomic_load_explicit(&team->failed, memory_order_relaxed);
    *last = failed ? (int)(failed - first) : count - 1;
    if (failed) atomic_store_explicit(&team->failed, 0, memory_order_relaxed);
    return failed ? team->failure : 0;
}

const edgesdk_job *edgesdk_team_job(const edgesdk_team *team) {
    for (uint64_t number = team->first; number && number <= atomic_load(&team->last); number++)
        if (!is_complete(team, number)) return &team->jobs[number - team->first];
    return NULL;
}

static int is_worth_sharing(const edgesdk_team *team, const edgesdk_job *job) {
    return parts_of(team, job) > 1 && !(job->alone_ns && job->alone_ns < SHORTEST_SHARED_NS);
}

int edgesdk_team_share(edgesdk_team *team, edgesdk_job *jobs, int count, int *last) {
    int shared = 0;
    while (team->is_sharing && shared < count && is_worth_sharing(team, &jobs[shared])) shared++;
    if (shared) return share(team, jobs, shared, last);
    *last = 0;
    /* A job that is short for one thread alone may be long among shared ones, whose results it has to fetch. */
    if (parts_of(team, jobs) < 2 || !team->is_trial) return jobs->run(jobs, 0, 0, jobs->extent);
    uint64_t start = now_ns();
    int result = jobs->run(jobs, 0, 0, jobs->extent);
    jobs->alone_ns = now_ns() - start;
    return result;
}
