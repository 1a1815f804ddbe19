/* Places a frame on a model's input, and takes it through the kernels of kernels/pictures.py, a row at a time. */
#include <math.h>
#include <string.h>

#include "pictures.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define LIST(...) {__VA_ARGS__}
/* Calls a kernel with a list of numbers and a list of buffers, each in brackets. */
#define CALL(kernel, numbers, buffers) \
    call(kernel, (int32_t[])LIST numbers, COUNT(((int32_t[])LIST numbers)), (const void *[])LIST buffers, \
         COUNT(((const void *[])LIST buffers)))

enum { X, Y, BLOCK = 16, PICKED_BYTES = 12, WIDE_VALUES = 8, MOST_ARGUMENTS = 12 };
enum { GREY, THREE_BYTES, FOUR_BYTES, SEMIPLANAR, PLANAR, INTERLEAVED };

static const struct format {
    int packing, swapped, planes;
    int step, chroma_step; /* the bytes from one pixel to the next, and from one chroma sample to the next */
} FORMATS[] = {
    [EDGESDK_RGB] = {THREE_BYTES, 0, 1, 3, 0},  [EDGESDK_BGR] = {THREE_BYTES, 1, 1, 3, 0},
    [EDGESDK_RGBA] = {FOUR_BYTES, 0, 1, 4, 0},  [EDGESDK_BGRA] = {FOUR_BYTES, 1, 1, 4, 0},
    [EDGESDK_GREY] = {GREY, 0, 1, 1, 0},        [EDGESDK_YUYV] = {INTERLEAVED, 0, 1, 2, 4},
    [EDGESDK_UYVY] = {INTERLEAVED, 1, 1, 2, 4}, [EDGESDK_NV12] = {SEMIPLANAR, 0, 2, 1, 2},
    [EDGESDK_NV21] = {SEMIPLANAR, 1, 2, 1, 2},  [EDGESDK_I420] = {PLANAR, 0, 3, 1, 1},
};

/* Black's luma, then with 20 bits of fraction: Y's factor, V's for red, U's and V's for green, and U's for blue. */
static const int32_t MATRICES[][6] = {
    [EDGESDK_BT601] = {16, 1220542, 1673527, -409993, -852492, 2116026},
    [EDGESDK_BT601_FULL] = {0, 1048576, 1470104, -360853, -748826, 1858077},
    [EDGESDK_BT709] = {16, 1220945, 1879825, -223607, -558796, 2215014},
    [EDGESDK_BT709_FULL] = {0, 1048576, 1651297, -196424, -490864, 1945738},
};

/* The start of the workspace. It is kept for as long as frames have the same geometry. */
typedef struct {
    struct geometry {
        int32_t format, width, left, size[2];
    } geometry;
    edgesdk_taps taps[2];
    int blocks, pitch, line_words;
    int first_column, columns; /* the part of a frame's row that is read */
    uint8_t *planes, *picked;
    uint32_t *lines, *ring;
    int32_t *sums, *chroma_starts;
    int16_t *luma_weights, *chroma_weights, *wide;
} plan;

typedef struct {
    const edgesdk_row_kernels *kernels;
    const struct format *format;
    const int32_t *matrix;
    const uint8_t *planes[3];
    size_t strides[3], sizes[3];
    int top, height, is_yuv; /* whether YUV is resized before it is converted */
    plan *plan;
    int next_row, held[2]; /* the rows that the ring has reached, and that the two lines hold */
    int widened[2];        /* the pairs of rows that `wide` holds */
} job;

static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }

static void call(edgesdk_row_kernel kernel, int32_t *numbers, int number_count, const void **data, int data_count) {
    static const edgesdk_dimension unread; /* the kernels' extents are compiled in */
    edgesdk_buffer buffers[MOST_ARGUMENTS];
    void *context = NULL, *arguments[MOST_ARGUMENTS + 1] = {&context};
    for (int i = 0; i < number_count; i++) arguments[1 + i] = &numbers[i];
    for (int i = 0; i < data_count; i++) {
        buffers[i].host = (uint8_t *)data[i], buffers[i].dimensions = &unread;
        arguments[1 + number_count + i] = &buffers[i];
    }
    kernel(arguments);
}

int edgesdk_place(const edgesdk_preprocess *settings, int width, int height, edgesdk_placement *placement) {
    const int32_t *input = settings->size, original[] = {width, height};
    int64_t scaled[2];
    double ratio = fmin((double)input[X] / width, (double)input[Y] / height);
    for (int axis = X; axis <= Y; axis++) {
        scaled[axis] = settings->fit == FIT_UNSCALED ? original[axis] : settings->resize[axis];
        if (settings->fit == FIT_SHORT_SIDE) scaled[axis] = scaled[axis] * original[axis] / min(width, height);
        if (settings->fit >= FIT_LETTERBOX) scaled[axis] = max(1, (int)rint(original[axis] * ratio));
    }
    if (settings->fit == FIT_SHORT_SIDE && scaled[X] * scaled[Y] > 1 << 28)
        return edgesdk_fail("the frame is %dx%d, too narrow to resize to %lldx%lld", width, height,
                            (long long)scaled[X], (long long)scaled[Y]);
    if (settings->fit < FIT_LETTERBOX && (scaled[X] < input[X] || scaled[Y] < input[Y]))
        return edgesdk_fail("the frame is %dx%d before the crop to %dx%d; set `preprocess.resize` to at least %d",
                            (int)scaled[X], (int)scaled[Y], input[X], input[Y], max(input[X], input[Y]));
    *placement = (edgesdk_placement){{width, height}, {scaled[X], scaled[Y]}, {0, 0}, {input[X], input[Y]}, {0, 0}};
    for (int axis = X; axis <= Y && settings->fit != FIT_LETTERBOX_TOP_LEFT; axis++)
        placement->corner[axis] = (input[axis] - placement->scaled[axis]) / 2;
    return 0;
}

/* Gives out the workspace behind the plan, and returns the bytes that it takes. */
static size_t lay_out(plan *self, const edgesdk_preprocess *settings, int width) {
    size_t end = sizeof *self, padded = (size_t)self->blocks * BLOCK, rows = self->taps[Y].count;
    int is_opencv = settings->filter == FILTER_OPENCV_BILINEAR;
#define TAKE(field, count) \
    end = (end + EDGESDK_ALIGNMENT - 1) / EDGESDK_ALIGNMENT * EDGESDK_ALIGNMENT; \
    self->field = (void *)((uintptr_t)self + end); \
    end += (count) * sizeof *self->field
    self->pitch = settings->size[X] + BLOCK;
    self->line_words = width + self->taps[X].taps + BLOCK;
    TAKE(planes, (size_t)self->pitch * settings->channels);
    TAKE(taps[X].starts, padded);
    TAKE(taps[X].weights, padded * self->taps[X].taps);
    TAKE(taps[Y].starts, rows);
    TAKE(taps[Y].weights, rows * self->taps[Y].taps);
    TAKE(ring, is_opencv ? 0 : padded * self->taps[Y].taps);
    TAKE(picked, is_opencv * padded * PICKED_BYTES);
    TAKE(chroma_starts, is_opencv * padded);
    TAKE(luma_weights, is_opencv * padded);
    TAKE(chroma_weights, is_opencv * padded);
    TAKE(wide, is_opencv * padded * WIDE_VALUES * 2);
    TAKE(lines, (size_t)2 * self->line_words);
    TAKE(sums, (size_t)!is_opencv * 4 * self->line_words);
    return end;
}

size_t edgesdk_resample_bytes(const edgesdk_preprocess *settings, int width, int height) {
    double scales[] = {(double)width / settings->size[X], (double)height / settings->size[Y]};
    /* A letterbox shrinks both sides alike, and then rounds each to whole pixels. */
    if (settings->fit >= FIT_LETTERBOX) scales[X] = scales[Y] = 1.5 * fmax(scales[X], scales[Y]);
    plan largest = {.blocks = (settings->size[X] + BLOCK - 1) / BLOCK};
    for (int axis = X; axis <= Y; axis++)
        largest.taps[axis] = (edgesdk_taps){settings->size[axis], edgesdk_tap_count(settings->filter, scales[axis])};
    return lay_out(&largest, settings, width + 1);
}

/* `pick` reads two chroma samples side by side, so a row must have two. */
static int mixes_yuv(const edgesdk_preprocess *settings, const struct geometry *geometry) {
    return settings->filter == FILTER_OPENCV_BILINEAR && FORMATS[geometry->format].chroma_step && geometry->width > 2;
}

/* Turns the taps across into `pick`'s byte offsets. A pair that would end beyond the row starts one earlier. */
static void plan_picks(plan *self) {
    const struct format *format = &FORMATS[self->geometry.format];
    int32_t *starts = self->taps[X].starts, width = self->geometry.width;
    for (int i = 0; i < self->blocks * BLOCK; i++) {
        int x = self->geometry.left + starts[i], weight = self->taps[X].weights[2 * i + 1] * -16;
        int is_last = x == width - 1, is_last_pair = x / 2 == (width - 1) / 2;
        starts[i] = (x - is_last) * format->step;
        self->luma_weights[i] = is_last ? INT16_MIN : weight;
        self->chroma_starts[i] = (x / 2 - is_last_pair) * format->chroma_step;
        self->chroma_weights[i] = is_last_pair ? INT16_MIN : x % 2 * weight;
    }
}

static void make_plan(plan *self, const edgesdk_preprocess *settings, const edgesdk_placement *place) {
    for (int axis = X; axis <= Y; axis++) {
        self->taps[axis].count = min(place->scaled[axis], place->input[axis]);
        self->taps[axis].taps =
            edgesdk_tap_count(settings->filter, (double)place->original[axis] / place->scaled[axis]);
    }
    edgesdk_taps *across = &self->taps[X];
    self->blocks = (across->count + BLOCK - 1) / BLOCK;
    lay_out(self, settings, place->original[X] + 1);
    for (int axis = X; axis <= Y; axis++)
        edgesdk_find_taps(settings->filter, place->original[axis], place->scaled[axis], max(0, -place->corner[axis]),
                          axis == X, &self->taps[axis]);
    int spare = self->blocks * BLOCK - across->count, left = self->geometry.left;
    for (int i = 0; i < spare; i++) across->starts[across->count + i] = across->starts[0];
    memset(across->weights + across->count * across->taps, 0, (size_t)spare * across->taps * sizeof(int32_t));
    if (mixes_yuv(settings, &self->geometry)) return plan_picks(self);
    /* Two pixels may share their chroma, so a line starts at an even one. */
    self->first_column = (left + across->starts[0]) & ~1;
    self->columns =
        left + min(across->starts[across->count - 1] + across->taps, place->original[X]) - self->first_column;
    for (int i = 0; i < self->blocks * BLOCK; i++) across->starts[i] += left - self->first_column;
}

static int row_bytes(const struct format *format, int plane, int width) {
    return plane || format->packing == INTERLEAVED ? (width + 1) / 2 * format->chroma_step : width * format->step;
}

static const uint8_t *row_of(const job *self, int plane, int row) {
    plane = min(plane, self->format->planes - 1);
    return self->planes[plane] + (size_t)((self->top + row) >> (plane > 0)) * self->strides[plane];
}

static void unpack(const job *self, int row, uint32_t *line) {
    const struct format *format = self->format;
    int blocks = self->plan->columns / BLOCK, rest = self->plan->columns % BLOCK;
    const uint8_t *at[3] = {0};
    /* The last pixels are copied, since a whole block would end beyond the frame. */
    uint8_t ends[3][4 * BLOCK] = {0};
    for (int plane = 0; plane < format->planes; plane++) {
        at[plane] = row_of(self, plane, row) + row_bytes(format, plane, self->plan->first_column);
        memcpy(ends[plane], at[plane] + row_bytes(format, plane, blocks * BLOCK), row_bytes(format, plane, rest));
    }
    CALL(self->kernels->unpack, (blocks, format->packing, format->swapped), (at[0], at[1], at[2], self->matrix, line));
    CALL(self->kernels->unpack, (rest > 0, format->packing, format->swapped),
         (ends[0], ends[1], ends[2], self->matrix, line + blocks * BLOCK));
}

static void filter_row(job *self, int y, uint8_t *planes) {
    const plan *p = self->plan;
    const edgesdk_taps *across = &p->taps[X], *down = &p->taps[Y];
    int first = down->starts[y], taps = min(down->taps, self->height - first);
    for (self->next_row = max(self->next_row, first); self->next_row < first + taps; self->next_row++) {
        unpack(self, self->next_row, p->lines);
        CALL(self->kernels->filter_across, (p->blocks, across->taps),
             (p->lines, across->starts, across->weights, p->ring + self->next_row % down->taps * p->blocks * BLOCK));
    }
    CALL(self->kernels->filter_down, (p->blocks, p->pitch, taps, first % down->taps, down->taps),
         (p->ring, down->weights + y * down->taps, planes));
}

/* Pillow filters a tall picture down before across, which rounds differently. */
static int is_tall(const edgesdk_preprocess *settings, const edgesdk_placement *place) {
    int lost_rows = place->original[Y] - place->scaled[Y], lost_columns = place->original[X] - place->scaled[X];
    return settings->filter != FILTER_NEAREST && lost_rows > 0 && lost_rows > 2 * lost_columns;
}

static void filter_tall_row(job *self, int y, uint8_t *planes) {
    static const int32_t whole = 1 << 22;
    const plan *p = self->plan;
    const edgesdk_taps *across = &p->taps[X], *down = &p->taps[Y];
    int first = down->starts[y], taps = min(down->taps, self->height - first),
        blocks = (p->columns + BLOCK - 1) / BLOCK;
    uint32_t *filtered = p->lines + p->line_words;
    for (int tap = 0; tap < taps; tap++) {
        unpack(self, first + tap, p->lines);
        CALL(self->kernels->accumulate, (blocks, down->weights[y * down->taps + tap], tap == 0, tap == taps - 1),
             (p->lines, p->sums, p->sums, filtered));
    }
    CALL(self->kernels->filter_across, (p->blocks, across->taps), (filtered, across->starts, across->weights, p->ring));
    CALL(self->kernels->filter_down, (p->blocks, p->pitch, 1, 0, 1), (p->ring, &whole, planes));
}

static int neighbour(const job *self, int y, int which) {
    return min(max(self->plan->taps[Y].starts[y] + which, 0), self->height - 1);
}

static const uint32_t *held_line(job *self, int row) {
    uint32_t *line = self->plan->lines + row % 2 * self->plan->line_words;
    if (self->held[row % 2] != row) unpack(self, self->held[row % 2] = row, line);
    return line;
}

static void blend_row(job *self, int y, uint8_t *planes) {
    const plan *p = self->plan;
    const uint32_t *upper = held_line(self, neighbour(self, y, 0)), *lower = held_line(self, neighbour(self, y, 1));
    CALL(self->kernels->blend, (p->blocks, p->pitch, p->taps[Y].weights[2 * y], p->taps[Y].weights[2 * y + 1]),
         (upper, lower, p->taps[X].starts, p->taps[X].weights, planes));
}

static void pick(const job *self, int upper, int lower) {
    const plan *p = self->plan;
    const struct format *format = self->format;
    const int offsets[] = {format->swapped, !format->swapped, 2 + !format->swapped};
    const uint8_t *at[6];
    for (int i = 0; i < 6; i++)
        at[i] = row_of(self, i / 2, i % 2 ? lower : upper) + (format->packing == INTERLEAVED) * offsets[i / 2];
    CALL(self->kernels->pick, (p->blocks, format->step, format->chroma_step),
         (at[0], at[1], at[2], at[3], at[4], at[5], p->taps[X].starts, p->chroma_starts, p->picked));
}

static int picks_v_first(const struct format *format) { return format->swapped && format->packing != INTERLEAVED; }

static void mix_row(job *self, int y, uint8_t *planes) {
    const plan *p = self->plan;
    pick(self, neighbour(self, y, 0), neighbour(self, y, 1));
    CALL(self->kernels->mix, (p->blocks, p->pitch, picks_v_first(self->format), p->taps[Y].weights[2 * y + 1] * -16),
         (p->picked, p->luma_weights, p->chroma_weights, self->matrix, planes));
}

/* A row of the picture at the input's width. Rows are widened in pairs, once. */
static const int16_t *wide_row(job *self, int row) {
    const plan *p = self->plan;
    int pair = row / 2, upper = 2 * pair, lower = min(upper + 1, self->height - 1);
    int16_t *wide = p->wide + pair % 2 * p->blocks * BLOCK * WIDE_VALUES;
    if (self->widened[pair % 2] != pair) {
        const uint32_t *lines[2] = {0};
        if (self->is_yuv)
            pick(self, upper, lower);
        else
            lines[0] = held_line(self, upper), lines[1] = held_line(self, lower);
        CALL(self->kernels->widen, (p->blocks, self->is_yuv),
             (lines[0], lines[1], p->taps[X].starts, p->taps[X].weights, p->picked, p->luma_weights, p->chroma_weights,
              wide));
        self->widened[pair % 2] = pair;
    }
    return wide + row % 2 * BLOCK;
}

/* Gives the bytes of `blend_row` or `mix_row`, and is quicker where the input's rows share the picture's. */
static void join_row(job *self, int y, uint8_t *planes) {
    const plan *p = self->plan;
    const int32_t *weights = p->taps[Y].weights + 2 * y;
    const int16_t *upper = wide_row(self, neighbour(self, y, 0)), *lower = wide_row(self, neighbour(self, y, 1));
    CALL(self->kernels->join,
         (p->blocks, p->pitch, self->is_yuv, picks_v_first(self->format), weights[0],
          weights[1] * (self->is_yuv ? -16 : 1)),
         (upper, lower, self->matrix, planes));
}

static int measure_planes(job *self, const edgesdk_frame *frame) {
    if ((unsigned)frame->format >= COUNT(FORMATS)) return edgesdk_fail("there is no frame format %d", frame->format);
    if ((unsigned)frame->yuv >= COUNT(MATRICES)) return edgesdk_fail("there is no YUV standard %d", frame->yuv);
    if (frame->width < 1 || frame->height < 1) return edgesdk_fail("the frame is %dx%d", frame->width, frame->height);
    const struct format *format = self->format = &FORMATS[frame->format];
    self->matrix = MATRICES[frame->yuv];
    for (int plane = 0; plane < format->planes; plane++) {
        int least = row_bytes(format, plane, frame->width), stride = frame->strides[plane];
        if (!stride && plane && frame->strides[0])
            stride = max(least, format->packing == PLANAR ? frame->strides[0] / 2 : frame->strides[0]);
        if (stride && stride < least)
            return edgesdk_fail("plane %d has a stride of %d bytes, but its rows have %d", plane, stride, least);
        self->strides[plane] = stride ? stride : least;
        self->sizes[plane] = self->strides[plane] * (plane ? (frame->height + 1) / 2 : frame->height);
    }
    return 0;
}

size_t edgesdk_frame_bytes(const edgesdk_frame *frame) {
    job self = {0};
    return measure_planes(&self, frame) ? 0 : self.sizes[0] + self.sizes[1] + self.sizes[2];
}

int edgesdk_resample(const edgesdk_preprocess *settings, const edgesdk_row_kernels *kernels, void *workspace,
                     const edgesdk_frame *frame, uint8_t *input, edgesdk_placement *place) {
    plan *p = workspace;
    job self = {.kernels = kernels, .plan = p, .held = {-1, -1}, .widened = {-1, -1}};
    if (measure_planes(&self, frame)) return -1;
    if (!frame->planes[0]) return edgesdk_fail("the frame has no pixels");
    for (int i = 0; i < self.format->planes; i++)
        self.planes[i] = frame->planes[i] ? frame->planes[i] : self.planes[i - 1] + self.sizes[i - 1];
    edgesdk_crop crop = frame->crop;
    if (!(crop.left | crop.top | crop.right | crop.bottom)) crop.right = frame->width, crop.bottom = frame->height;
    if (crop.left < 0 || crop.top < 0 || crop.right <= crop.left || crop.bottom <= crop.top ||
        crop.right > frame->width || crop.bottom > frame->height)
        return edgesdk_fail("the crop from (%d, %d) to (%d, %d) is empty, or not within the frame of %dx%d", crop.left,
                            crop.top, crop.right, crop.bottom, frame->width, frame->height);
    struct geometry geometry = {
        frame->format, frame->width, crop.left, {crop.right - crop.left, crop.bottom - crop.top}};
    if (edgesdk_place(settings, geometry.size[X], geometry.size[Y], place)) return -1;
    place->origin[X] = crop.left, place->origin[Y] = self.top = crop.top, self.height = geometry.size[Y];
    if (memcmp(&p->geometry, &geometry, sizeof geometry)) p->geometry = geometry, make_plan(p, settings, place);

    void (*resample_row)(job *, int, uint8_t *) = is_tall(settings, place) ? filter_tall_row : filter_row;
    if (settings->filter == FILTER_OPENCV_BILINEAR) {
        int shares_rows = kernels->join && place->original[Y] < 2 * place->scaled[Y];
        self.is_yuv = mixes_yuv(settings, &geometry);
        resample_row = shares_rows ? join_row : self.is_yuv ? mix_row : blend_row;
    }
    int width = settings->size[X], height = settings->size[Y], left = max(0, place->corner[X]);
    int top = max(0, place->corner[Y]), right = left + p->taps[X].count, bottom = top + p->taps[Y].count;
    size_t step = (size_t)width * settings->item_bytes * (settings->channels_first ? 1 : settings->channels);
    for (int y = 0; y < height; y++) {
        if (y == 0 || y == bottom) memset(p->planes, settings->pad, (size_t)p->pitch * settings->channels);
        if (y >= top && y < bottom) resample_row(&self, y - top, p->planes + left);
        /* The last block may have run into the padding. */
        for (int plane = 0; right < width && plane < settings->channels; plane++)
            memset(p->planes + plane * p->pitch + right, settings->pad, BLOCK);
        CALL(kernels->store, (width, p->pitch, width * height), (p->planes, settings->table, input + y * step));
    }
    size_t bytes = (size_t)width * height * settings->channels * settings->item_bytes;
    for (int copy = 1; copy < settings->batch; copy++) memcpy(input + copy * bytes, input, bytes);
    return 0;
}
