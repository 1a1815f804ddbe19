#include <stdio.h>

#include "edgesdk_layer.h"

static int setup(edgesdk_layer_node *node) {
    if (node->inputs[0].bytes == node->outputs[0].bytes) return 0;
    snprintf(node->error, sizeof node->error, "the input and the output differ in size");
    return 1;
}

static int copy_part(edgesdk_layer_node *node, int part, int parts, void *scratch) {
    size_t bytes = node->inputs[0].bytes, begin = bytes * part / parts, end = bytes * (part + 1) / parts;
    memcpy((char *)node->outputs[0].data + begin, (const char *)node->inputs[0].data + begin, end - begin);
    return 0;
}

static int execute(edgesdk_layer_node *node) { return node->parallel(node, copy_part); }

EDGESDK_LAYER(Copy, NULL, setup, execute, NULL)
