/* From a frame to a model's input, and from its outputs to results. The PC calls these functions too. Not public. */
#ifndef EDGESDK_PICTURES_H
#define EDGESDK_PICTURES_H

#include "checks.h"

enum { FIT_STRETCH, FIT_SHORT_SIDE, FIT_UNSCALED, FIT_LETTERBOX, FIT_LETTERBOX_TOP_LEFT };
enum { FILTER_BILINEAR, FILTER_BICUBIC, FILTER_NEAREST, FILTER_AREA, FILTER_LANCZOS, FILTER_OPENCV_BILINEAR };

/* As data/preprocess.py packs it. Here and below, a pair is (x, y). */
typedef struct {
    int32_t size[2], resize[2], fit, filter, pad, channels, channels_first, item_bytes, batch, unused;
    uint8_t table[]; /* for each channel, what the input stores for each of 256 values */
} edgesdk_preprocess;

/* kernels/pictures.py. Those that the filter does not use are NULL, and a release may lack `widen` and `join`. */
typedef int (*edgesdk_row_kernel)(void **arguments);
typedef struct {
    edgesdk_row_kernel unpack;
    union {
        edgesdk_row_kernel filter_across, widen;
    };
    union {
        edgesdk_row_kernel filter_down, join;
    };
    edgesdk_row_kernel accumulate, blend, pick, mix, store;
} edgesdk_row_kernels;

/* A picture of size `original`, at `origin` in its frame, is scaled and lies at `corner` on an input of size `input`.
 */
typedef struct {
    int32_t original[2], scaled[2], corner[2], input[2], origin[2];
} edgesdk_placement;

int edgesdk_place(const edgesdk_preprocess *settings, int width, int height, edgesdk_placement *placement);

/* The workspace for frames of at most this size. It starts zeroed, and a frame touches only the part that it needs. */
size_t edgesdk_resample_bytes(const edgesdk_preprocess *settings, int width, int height);
int edgesdk_resample(const edgesdk_preprocess *settings, const edgesdk_row_kernels *kernels, void *workspace,
                     const edgesdk_frame *frame, uint8_t *input, edgesdk_placement *placement);

/* A table within an output. `scales` and `zero_points` are offsets in the decoder, like all of its arrays. */
typedef struct {
    int32_t output, type, first, row_step, column_step, channels, scales, zero_points;
} edgesdk_table;

enum { DECODE_CLASSES, DECODE_SEGMENTS, DECODE_PICKED_BOXES, DECODE_RAW_BOXES };
enum { TRANSFORM_IDENTITY, TRANSFORM_LOG, TRANSFORM_INVERSE_LOGISTIC };

/* postprocess/decoder.py packs this, and explains its fields. */
typedef struct {
    edgesdk_table scores, boxes, numbers, count, objectness, keypoints, coefficients, prototypes;
    int32_t method, rows, classes, limit, logits, x_first, linear_sizes, anchors, binary, may_be_pose;
    int32_t keypoint_count, keypoint_values, mask_width, mask_height, mask_channels;
    int32_t label_count, labels, sigmoid_count, sigmoids, transform;
    float score_threshold, raw_threshold, iou_threshold, highest_score, default_score, scales[4];
} edgesdk_decoder;

/* Returns how many results there are, at the start of the workspace, or -1. Without a placement, positions are
   fractions of the input and are not clipped, and a mask's cells count as its pixels. */
size_t edgesdk_decode_bytes(const edgesdk_decoder *decoder);
int edgesdk_decode(const edgesdk_decoder *decoder, const void *const *outputs, const edgesdk_placement *placement,
                   void *workspace);
/* Draws a mask of the last decoding into a frame of `width` by `height`. */
void edgesdk_draw_mask(const edgesdk_decoder *decoder, const edgesdk_placement *placement, void *workspace, int index,
                       int width, int height, int32_t *mask);

/* The symbol edgesdk_compiled_frames, which older releases lack. */
typedef struct {
    edgesdk_row_kernels kernels;
    const edgesdk_preprocess *preprocess;
    const edgesdk_decoder *decoder;
    const char *text; /* the preprocessing in words, or without `preprocess` why the model takes no frames */
} edgesdk_frames;

/* The model.o of an export adds its model to those that a statically linked program can open. */
typedef struct edgesdk_linked {
    const char *identity;
    const edgesdk_program *program;
    const edgesdk_limits *limits;
    const edgesdk_frames *frames;
    struct edgesdk_linked *next;
} edgesdk_linked;
extern edgesdk_linked *edgesdk_linked_models;

/* The two ends of edgesdk_run_frame, for callers that run the steps themselves. */
int edgesdk_load_frame(edgesdk_model *model, const edgesdk_frame *frame);
void edgesdk_decode_frame(edgesdk_model *model);
const edgesdk_frames *edgesdk_frames_of(const edgesdk_model *model);
/* "classes", "segments" or "detections". */
const char *edgesdk_results_key(const edgesdk_decoder *decoder);

#pragma GCC visibility push(hidden)

/* For each of `count` pixels along one axis of the input: the first pixel of the picture that it reads, and `taps`
   weights. */
typedef struct {
    int32_t count, taps, *starts, *weights;
} edgesdk_taps;

int edgesdk_tap_count(int filter, double scale);
/* Fills in the taps of the scaled picture's pixels from `first` on. */
void edgesdk_find_taps(int filter, int original, int scaled, int first, int is_across, edgesdk_taps *taps);

/* The bytes of a frame whose planes follow each other, or 0 on failure. */
size_t edgesdk_frame_bytes(const edgesdk_frame *frame);

#pragma GCC visibility pop
#endif
