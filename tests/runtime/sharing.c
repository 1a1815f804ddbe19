/* Shares runs of jobs of many sizes in teams whose threads have very different speeds, and checks the parts. */
#include "threads.c"

#include "patches.c"

#include <stdio.h>

enum { MOST_INDICES = 400, JOBS = 6 };
static atomic_int visits[JOBS][MOST_INDICES], parts_run[JOBS], first_size;
static edgesdk_job jobs[JOBS];
static int failing = -1;

static int visit(const edgesdk_job *job, int thread, int begin, int end) {
    (void)thread;
    for (int index = 0; job->step && index < job[-1].extent; index++)
        if (!visits[job->step - 1][index]) return 1;
    if (job->argument && edgesdk_team_job(job->argument) != job && job->extent >= 2 * job->granule) return 1;
    parts_run[job->step]++;
    if (!begin) first_size = end;
    for (int index = begin; index < end; index++) visits[job->step][index]++;
    if (job->step == failing && end == job->extent) return 7;
    return begin % job->granule || end - begin < job->granule || (end % job->granule && end != job->extent);
}

static void set_speed(edgesdk_team *team, int index, float speed) {
    team->members[index].speeds[0] = team->members[index].speeds[1] = speed;
}

static int is_shared_whole(edgesdk_team *team, int count) {
    memset(visits, 0, sizeof visits);
    memset(parts_run, 0, sizeof parts_run);
    for (int place = 0, last; place < count; place += last + 1)
        if (edgesdk_team_share(team, &jobs[place], count - place, &last)) return 0;
    for (int place = 0; place < count; place++) {
        for (int index = 0; index < MOST_INDICES; index++)
            if (visits[place][index] != (index < jobs[place].extent)) return 0;
        int granules = jobs[place].extent / jobs[place].granule, threads = team->options.threads;
        if (parts_run[place] != (granules < threads ? granules : threads)) return 0;
    }
    return 1;
}

static int does_a_failure_end_the_run(edgesdk_team *team) {
    for (int place = 0; place < JOBS; place++) jobs[place] = (edgesdk_job){visit, NULL, place, 16, 1};
    memset(parts_run, 0, sizeof parts_run);
    failing = 2;
    int last, result = edgesdk_team_share(team, jobs, JOBS, &last);
    failing = -1;
    return result == 7 && last == 2 && !parts_run[3] && !parts_run[JOBS - 1] && is_shared_whole(team, JOBS);
}

/* Kernels can compute only ranges that begin at a granule and hold a whole one. */
static int is_possible(int begin, int end, int extent, int granule) {
    return begin % granule == 0 && end - begin >= granule && end <= extent && (end % granule == 0 || end == extent);
}

static int do_patches_cover_once(void) {
    int granules[2] = {1 + rand() % 5, 1 + rand() % 5}, extents[2], counts[32][32] = {0}, parts = 1 + rand() % 8;
    for (int level = 0; level < 2; level++) extents[level] = granules[level] + rand() % 24;
    edgesdk_dimension dimensions[] = {{0, extents[1], 1, (uint32_t)granules[1]}, {0, 100, extents[1], 0}};
    edgesdk_call call = {.argument_count = 1, .layouts = &(edgesdk_layout){.rank = 2, .dimensions = dimensions},
                         .row_axis = 1, .split_axis = 1, .granule = granules[0]};
    edgesdk_step step = {.call = &call, .begin = 9, .end = 9 + extents[0]};
    int tiles = edgesdk_shared_span(&step).extent;
    for (int part = 0; part < parts; part++) {
        edgesdk_patch patches[EDGESDK_MAX_PATCHES + 1];
        int count = edgesdk_patches(&step, tiles * part / parts, tiles * (part + 1) / parts, patches);
        if (count > EDGESDK_MAX_PATCHES) return 0;
        for (edgesdk_patch *patch = patches; patch < patches + count; patch++) {
            for (int level = 0; level < 2; level++)
                if (!is_possible(patch->begin[level], patch->end[level], extents[level], granules[level])) return 0;
            for (int y = patch->begin[0]; y < patch->end[0]; y++)
                for (int x = patch->begin[1]; x < patch->end[1]; x++) counts[y][x]++;
        }
    }
    for (int y = 0; y < extents[0]; y++)
        for (int x = 0; x < extents[1]; x++)
            if (counts[y][x] != 1) return 0;
    return 1;
}

int main(void) {
    srand(0);
    for (int trial = 0; trial < 5000; trial++)
        if (!do_patches_cover_once()) return printf("patches of trial %d\n", trial), 1;
    for (int threads = 2; threads < 9; threads++) {
        edgesdk_team *team = edgesdk_team_start(&(edgesdk_options){.threads = threads});
        team->is_sharing = 1;
        team->is_trial = 0;
        for (int trial = 0; trial < 30; trial++) {
            for (int place = 0; place < JOBS; place++) {
                int granule = 1 + rand() % 16, extent = granule + rand() % (granule * (trial % 2 ? 24 : threads));
                jobs[place] = (edgesdk_job){visit, team, place, extent, granule};
            }
            for (int index = 0; index < threads; index++) set_speed(team, index, 1.0f / (float)(1 + rand() % 9));
            if (!is_shared_whole(team, JOBS)) return printf("trial %d on %d\n", trial, threads), 1;
        }
        if (!does_a_failure_end_the_run(team)) return printf("failure on %d\n", threads), 1;
        for (int index = 0; index < threads; index++) set_speed(team, index, index ? 1 : 3);
        jobs[0] = (edgesdk_job){visit, .extent = 10 * (threads + 2), .granule = 1};
        if (!is_shared_whole(team, 1) || first_size != 30) return printf("unfair on %d\n", threads), 1;
        edgesdk_team_stop(team);
    }
    return 0;
}
