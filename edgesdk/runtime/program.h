/* The tables that the compiler generates for a model, and the hooks that edgesdk's own tools use. Not public. */
#ifndef EDGESDK_PROGRAM_H
#define EDGESDK_PROGRAM_H

#include "edgesdk.h"

#define EDGESDK_FORMAT 1
#define EDGESDK_WEIGHTS (-1) /* the space that is the mapped weights.bin */
#define EDGESDK_MAX_RANK 16
#define EDGESDK_MAX_BLOCKS 32

/* These two have the layout of halide_dimension_t and halide_buffer_t. Dimensions go innermost first. */
typedef struct {
    int32_t min, extent, stride;
    uint32_t flags; /* unused by Halide; see edgesdk_call */
} edgesdk_dimension;

typedef struct {
    uint64_t device;
    const void *device_interface;
    uint8_t *host;
    uint64_t flags;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    int32_t rank;
    const edgesdk_dimension *dimensions;
    void *padding;
} edgesdk_buffer;

typedef struct edgesdk_context edgesdk_context;

/* Does one of `parts` shares of a job, with the context of the thread that it runs on. Returns 0 on success. */
typedef int (*edgesdk_share_task)(void *job, edgesdk_context *mine, int part, int parts);

/* What a kernel gets besides its buffers; Halide's user_context. There is one for each thread. */
struct edgesdk_context {
    uint8_t *scratch;
    size_t scratch_bytes;
    int threads;
    void **instance; /* the step's own slot, kept from `open` to `close` */
    char error[256]; /* a failing kernel may say why */
    int block_count; /* live allocations in the scratch, in address order */
    struct {
        uint8_t *begin, *end;
    } blocks[EDGESDK_MAX_BLOCKS];
    /* Does a job on the model's threads, in at most `most_parts` parts; in one, if they are already sharing a job. */
    int (*share)(edgesdk_context *self, edgesdk_share_task task, void *job, int most_parts);
    edgesdk_model *model;
};

/* arguments[0] points to a pointer to the context; the rest point to buffers, inputs first. 0 means success. */
typedef struct {
    int (*run)(void **arguments);
    int (*open)(void **arguments); /* may be NULL, as may `close` */
    void (*close)(void *instance);
} edgesdk_kernel;

typedef struct {
    int32_t space;
    int64_t offset;
} edgesdk_address;

typedef struct {
    uint8_t type_code, type_bits;
    int32_t rank;
    const edgesdk_dimension *dimensions;
} edgesdk_layout;

/* How a kernel is called. Axes index the outputs' dimensions, and are -1 where there is none.
   A dimension of the last output whose flags are not 0 is a second axis to split, and they are its granule. */
typedef struct {
    const edgesdk_kernel *kernel;
    int32_t argument_count, output_count;
    const edgesdk_layout *layouts;
    int32_t row_axis, split_axis, granule;
    int32_t band, least; /* with a band, the one output's rows go to the kernel in pieces of `least` up to `band` */
} edgesdk_call;

/* Bytes `start` up to `start + size` of a tensor, which are complete at `address` once a step has run. */
typedef struct {
    int32_t tensor;
    size_t start, size;
    edgesdk_address address;
} edgesdk_piece;

typedef enum { EDGESDK_STEP_KERNEL, EDGESDK_STEP_MOVE, EDGESDK_STEP_VIEW, EDGESDK_STEP_PYTHON } edgesdk_step_kind;

/* A quicker way through a frame for several threads, on which chains run whole and not in stripes. It has one more
   space, and steps of its own. They follow the entry that ends the program's steps, which counts as added too. */
typedef struct {
    int32_t added_step_count, length;
    const int32_t *steps; /* their numbers, in order */
    size_t space_bytes;
} edgesdk_route;

typedef struct {
    edgesdk_step_kind kind;
    int32_t layer; /* -1 for a move */
    union {
        const edgesdk_call *call;   /* kernel steps only */
        const edgesdk_route *route; /* in the entry that ends the program's steps; NULL if there is none */
    };
    const edgesdk_address *arguments; /* a move's are its source and target; a Python step's, its tensors */
    int64_t begin, end;               /* the range on the call's row axis, or of a move's bytes */
    int32_t piece_count;
    const edgesdk_piece *pieces;
} edgesdk_step;

typedef struct {
    int32_t tensor;
    edgesdk_address address;
} edgesdk_binding;

typedef struct {
    edgesdk_address address, initial;
    size_t size;
} edgesdk_state;

typedef struct {
    int32_t format;
    const char *cpu;
    const char *cpu_needs; /* words of /proc/cpuinfo, separated by spaces */
    size_t weight_bytes, scratch_bytes;
    uint32_t weight_crc;
    int32_t space_count, tensor_count, input_count, output_count, state_count, layer_count, step_count;
    const edgesdk_space *spaces;
    const edgesdk_tensor *tensors;
    const edgesdk_binding *inputs, *outputs;
    const edgesdk_state *states;
    const char *const *layers;
    const edgesdk_step *steps;
} edgesdk_program;

/* The values of an input that fixed point can hold. Its value number i belongs to channel i / stride % channels.
   These are a symbol of their own, edgesdk_compiled_limits, since not every release of this format has them. */
typedef struct {
    size_t channels, stride; /* no channels: nothing is clipped */
    const double *low, *high;
} edgesdk_limits;

/* Hooks return 0 to go on. */
typedef int (*edgesdk_hook)(void *user, int step);

#define EDGESDK_RESET (-1) /* the step that edgesdk_reset asks a Python hook for */

/* As edgesdk_open, but leaves checksums to the caller. Without a hook to run them, Python steps are refused. */
edgesdk_model *edgesdk_open_with(const char *folder, const edgesdk_options *options, edgesdk_hook python, void *user);

/* Calls `observer` after every step of later runs. It may read and change the step's pieces. NULL stops that. */
void edgesdk_observe(edgesdk_model *model, edgesdk_hook observer, void *user);

const edgesdk_program *edgesdk_program_of(const edgesdk_model *model);
uint8_t *edgesdk_space_data(const edgesdk_model *model, int space);

/* For a signal handler: the name of the layer that is running, or NULL. */
const char *edgesdk_running_layer(const edgesdk_model *model);

/* Runs steps `begin` up to `end` of a frame. Inputs are already at their addresses, and outputs stay at theirs. */
int edgesdk_run_steps(edgesdk_model *model, int begin, int end);

#endif
