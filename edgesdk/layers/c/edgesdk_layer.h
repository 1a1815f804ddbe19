/* A custom layer in C or C++. Write up to four functions, then: EDGESDK_LAYER(Name, create, setup, execute, destroy) */
#ifndef EDGESDK_LAYER_H
#define EDGESDK_LAYER_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define EDGESDK_LAYER_ABI 1

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    EDGESDK_LAYER_FLOAT32,
    EDGESDK_LAYER_INT8,
    EDGESDK_LAYER_UINT8,
    EDGESDK_LAYER_INT16,
    EDGESDK_LAYER_INT32,
    EDGESDK_LAYER_INT64,
    EDGESDK_LAYER_BOOL
} edgesdk_layer_type;

/* Dense, outermost axis first. Never write to an input. real = (stored - zero_point[i]) * scale[i]. */
typedef struct {
    void *data; /* a constant's is valid from `create` on; the others' only in `execute` */
    edgesdk_layer_type type;
    int32_t is_constant, rank;
    const int32_t *dims;
    const int64_t *strides; /* in elements */
    size_t size, bytes;     /* `size` counts elements */
    int32_t scale_count;    /* 0: not quantized. 1: one pair. More, for weights only: one for each index of `axis`. */
    int32_t axis;
    const float *scale;
    const int32_t *zero_point;
} edgesdk_layer_tensor;

/* A number, a boolean or a list of them is in both `ints` and `floats`. A string is in `text`. */
typedef struct {
    const char *name;
    int32_t count;
    const int64_t *ints;
    const double *floats;
    const char *text;
} edgesdk_layer_attribute;

typedef struct edgesdk_layer_node edgesdk_layer_node;

/* Does share number `part` of `parts`. `scratch` has `part_scratch_bytes` that no other part uses meanwhile. */
typedef int (*edgesdk_layer_task)(edgesdk_layer_node *node, int part, int parts, void *scratch);

struct edgesdk_layer_node {
    int32_t input_count, output_count, attribute_count;
    const edgesdk_layer_tensor *inputs, *outputs;
    const edgesdk_layer_attribute *attributes;
    const uint8_t *raw; /* a custom operator's options, undecoded */
    size_t raw_bytes;
    int32_t threads; /* how many the model was opened with */

    /* For `setup` to set. The compiler plans them ahead, so they must not depend on `threads`. */
    size_t scratch_bytes, part_scratch_bytes;

    /* In `execute`: 64-byte aligned, and not kept between calls. */
    void *scratch;
    /* In `execute`: runs `task` in up to `threads` parts at once. Returns a failing part's code, or 0. */
    int (*parallel)(edgesdk_layer_node *node, edgesdk_layer_task task);

    void *state;     /* the layer's own; each node of each open model has one */
    char error[200]; /* a failing function may say why */
};

/* All but `execute` may be NULL. 0 means success; any other code stops the run and reaches the user. */
typedef struct {
    int32_t abi;
    int (*create)(edgesdk_layer_node *node);   /* once, when the model opens: make `state` */
    int (*setup)(edgesdk_layer_node *node);    /* once, next: check the tensors and ask for scratch */
    int (*execute)(edgesdk_layer_node *node);  /* every frame: write all of every output */
    void (*destroy)(edgesdk_layer_node *node); /* once, if `create` succeeded */
} edgesdk_layer;

/* NULL if the node has no such attribute. */
static inline const edgesdk_layer_attribute *edgesdk_attribute(const edgesdk_layer_node *node, const char *name) {
    for (int32_t i = 0; i < node->attribute_count; i++)
        if (!strcmp(node->attributes[i].name, name)) return &node->attributes[i];
    return NULL;
}

#ifdef __cplusplus
}
#define EDGESDK_LAYER_LINKAGE extern "C"
#else
#define EDGESDK_LAYER_LINKAGE
#endif

#define EDGESDK_LAYER(name, create, setup, execute, destroy)                                                   \
    EDGESDK_LAYER_LINKAGE __attribute__((visibility("default"))) const edgesdk_layer edgesdk_layer_of_##name = { \
        EDGESDK_LAYER_ABI, create, setup, execute, destroy};

#endif
