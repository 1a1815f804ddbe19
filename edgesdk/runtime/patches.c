/* A step with two axes to split is a grid of tiles, which threads share out in reading order. So a thread's part is the
   end of one line of tiles, some whole lines, and the beginning of another. */
#include "patches.h"

typedef struct {
    int axis, extent, granule;
} split;

static split split_on(const edgesdk_step *step, int axis, int granule) {
    const edgesdk_call *call = step->call;
    int whole = call->layouts[call->argument_count - 1].dimensions[axis].extent;
    return (split){axis, axis == call->row_axis ? (int)(step->end - step->begin) : whole, granule};
}

static int tiles(split along) { return (along.extent + along.granule - 1) / along.granule; }

/* Its axis is -1 if there is none. */
static split inner_split(const edgesdk_step *step, split outer) {
    const edgesdk_layout *layout = &step->call->layouts[step->call->argument_count - 1];
    for (int axis = 0; outer.extent >= outer.granule && axis < layout->rank; axis++)
        if (layout->dimensions[axis].flags) return split_on(step, axis, (int)layout->dimensions[axis].flags);
    return (split){-1, 1, 1};
}

edgesdk_span edgesdk_shared_span(const edgesdk_step *step) {
    if (step->kind != EDGESDK_STEP_KERNEL || step->call->split_axis < 0) return (edgesdk_span){0, 1};
    split outer = split_on(step, step->call->split_axis, step->call->granule), inner = inner_split(step, outer);
    return inner.axis < 0 ? (edgesdk_span){outer.extent, outer.granule} : (edgesdk_span){tiles(outer) * tiles(inner), 1};
}

/* Where the granule that holds a tile begins and ends. A last tile that is not whole belongs to the one before. */
static int granule_begin(split along, int tile) {
    int last = along.extent / along.granule - 1;
    return (tile < last ? tile : last > 0 ? last : 0) * along.granule;
}

static int granule_end(split along, int begin) {
    return begin + 2 * along.granule > along.extent ? along.extent : begin + along.granule;
}

typedef struct {
    int line, place;
} position;

static position position_of(split outer, split inner, int tile) {
    int width = tiles(inner);
    if (tile == tiles(outer) * width) return (position){outer.extent, 0};
    int line = granule_begin(outer, tile / width), lines = granule_end(outer, line) - line > outer.granule ? 2 : 1;
    return (position){line, granule_begin(inner, (tile - line / outer.granule * width) / lines)};
}

int edgesdk_patches(const edgesdk_step *step, int begin, int end, edgesdk_patch patches[]) {
    split outer = split_on(step, step->call->split_axis, step->call->granule), inner = inner_split(step, outer);
    if (inner.axis < 0) return patches[0] = (edgesdk_patch){{outer.axis, -1}, {begin}, {end}}, 1;
    int count = 0;
    for (position at = position_of(outer, inner, begin), to = position_of(outer, inner, end);
         at.line < to.line || at.place < to.place; count++) {
        int is_last_line = at.line == to.line, next = at.place || is_last_line ? granule_end(outer, at.line) : to.line;
        patches[count] = (edgesdk_patch){
            {outer.axis, inner.axis}, {at.line, at.place}, {next, is_last_line ? to.place : inner.extent}};
        at = is_last_line ? to : (position){next, 0};
    }
    return count;
}
