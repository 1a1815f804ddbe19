/* Letterboxes a camera frame into an SSD detector's input, and maps its boxes back to the frame's pixels.
 *
 *     detect ~/edgesdk/NAME/current 640 480 < frame.rgb
 *
 * Each line that it prints has a class, a score, and the box's left, top, right and bottom.
 */
#include <edgesdk.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BOXES, CLASSES, SCORES, COUNT, OUTPUTS, GREY = 128 };
static const float LEAST_SCORE = 0.4f;

/* Along one axis, a frame of `frame` pixels becomes `size` of the input's `input`, starting at `start`. */
typedef struct {
    int frame, input, start, size;
} axis;

static axis centred(int frame, int input, double scale) {
    int size = (int)(frame * scale + 0.5);
    return (axis){frame, input, (input - size) / 2, size};
}

static size_t nearest(axis along, int index) { return (size_t)((index + 0.5) * along.frame / along.size); }

/* The detector gives shares of its input, which may reach into the padding. */
static double to_frame(axis along, float share) {
    double pixel = ((double)share * along.input - along.start) * along.frame / along.size;
    return pixel < 0 ? 0 : pixel > along.frame ? along.frame : pixel;
}

static void letterbox(const uint8_t *frame, uint8_t *input, axis across, axis down) {
    memset(input, GREY, (size_t)across.input * down.input * 3);
    for (int y = 0; y < down.size; y++)
        for (int x = 0; x < across.size; x++)
            memcpy(input + ((size_t)(down.start + y) * across.input + across.start + x) * 3,
                   frame + (nearest(down, y) * across.frame + nearest(across, x)) * 3, 3);
}

static int is_detector(const edgesdk_model *model) {
    if (edgesdk_input_count(model) != 1 || edgesdk_output_count(model) != OUTPUTS) return 0;
    for (int i = 0; i < OUTPUTS; i++)
        if (edgesdk_output(model, i)->type != EDGESDK_FLOAT32) return 0;
    const edgesdk_tensor *image = edgesdk_input(model, 0);
    return image->type == EDGESDK_UINT8 && image->rank == 4 && image->shape[0] == 1 && image->shape[3] == 3 &&
           edgesdk_output(model, BOXES)->bytes == 4 * edgesdk_output(model, SCORES)->bytes;
}

static int fail(const char *message) {
    fprintf(stderr, "detect: %s\n", message);
    return 1;
}

int main(int argc, char **argv) {
    int width = argc == 4 ? atoi(argv[2]) : 0, height = argc == 4 ? atoi(argv[3]) : 0;
    if (width < 1 || height < 1) return fail("usage: detect FOLDER WIDTH HEIGHT < frame.rgb");
    edgesdk_model *model = edgesdk_open(argv[1], NULL);
    if (!model) return fail(edgesdk_last_error());
    if (!is_detector(model)) return fail("expected a uint8 RGB input, and boxes, classes, scores and their count");

    const edgesdk_tensor *image = edgesdk_input(model, 0);
    double wide = (double)image->shape[2] / width, tall = (double)image->shape[1] / height;
    double scale = wide < tall ? wide : tall;
    axis across = centred(width, image->shape[2], scale), down = centred(height, image->shape[1], scale);

    size_t frame_bytes = (size_t)width * height * 3;
    uint8_t *frame = malloc(frame_bytes), *input = malloc(image->bytes);
    if (!frame || !input) return fail("out of memory");
    void *outputs[OUTPUTS];
    for (int i = 0; i < OUTPUTS; i++)
        if (!(outputs[i] = malloc(edgesdk_output(model, i)->bytes))) return fail("out of memory");
    const float *boxes = outputs[BOXES], *classes = outputs[CLASSES], *scores = outputs[SCORES], *count = outputs[COUNT];

    if (fread(frame, 1, frame_bytes, stdin) != frame_bytes) return fail("the frame is cut short");
    letterbox(frame, input, across, down);
    if (edgesdk_run(model, (const void *[]){input}, outputs)) return fail(edgesdk_last_error());
    for (int i = 0; i < *count && scores[i] >= LEAST_SCORE; i++) {
        const float *box = boxes + 4 * i; /* top, left, bottom, right */
        printf("%.0f %.9g %.9g %.9g %.9g %.9g\n", classes[i], scores[i], to_frame(across, box[1]),
               to_frame(down, box[0]), to_frame(across, box[3]), to_frame(down, box[2]));
    }

    for (int i = 0; i < OUTPUTS; i++) free(outputs[i]);
    free(input);
    free(frame);
    edgesdk_close(model);
    return 0;
}
