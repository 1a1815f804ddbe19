/* `runner selftest`: the release's samples against what the emulator made of them.

   selftest.bin, which deploy/selftest.py writes, is a series of frames: int32 reset, int32 count, the inputs, and
   `count` expectations. Each is int64 slot (as in runner_stream.c), float64 allowed error, and the values. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runner.h"

typedef struct {
    double allowed;
    uint8_t *values;
} expectation;

typedef struct {
    runner *runner;
    int frame, failed;
    expectation *slots;
} selftest;

static double element(const void *data, edgesdk_type type, size_t index) {
    switch (type) {
        case EDGESDK_FLOAT32: return ((const float *)data)[index];
        case EDGESDK_INT8: return ((const int8_t *)data)[index];
        case EDGESDK_INT16: return ((const int16_t *)data)[index];
        case EDGESDK_INT32: return ((const int32_t *)data)[index];
        case EDGESDK_INT64: return (double)((const int64_t *)data)[index];
        default: return ((const uint8_t *)data)[index];
    }
}

static void check(selftest *self, const edgesdk_tensor *tensor, const void *got, const void *expected, size_t bytes,
                  double allowed) {
    static const size_t sizes[] = {4, 1, 1, 2, 4, 8, 1};
    for (size_t i = 0; i < bytes / sizes[tensor->type] && !self->failed; i++) {
        double here = element(got, tensor->type, i), there = element(expected, tensor->type, i);
        if (here != there && !(fabs(here - there) <= allowed) && !(isnan(here) && isnan(there)))
            self->failed = runner_fail(RUNNER_FAILED, "self-test frame %d: %s has %.9g where the emulator has %.9g",
                                       self->frame + 1, tensor->name, here, there);
    }
}

/* A layer that has a tolerance hands on the emulator's values, so that those after it must be exact again. */
static int check_pieces(void *user, int index) {
    selftest *self = user;
    const edgesdk_step *step = &self->runner->program->steps[index];
    for (const edgesdk_piece *piece = step->pieces; piece < step->pieces + step->piece_count; piece++) {
        const expectation *expected = &self->slots[piece->tensor];
        if (!expected->values || piece->address.space == EDGESDK_WEIGHTS) continue;
        uint8_t *data = runner_data(self->runner, piece->address), *values = expected->values + piece->start;
        check(self, &self->runner->program->tensors[piece->tensor], data, values, piece->size, expected->allowed);
        memcpy(data, values, piece->size);
    }
    return 0;
}

static int read_expectation(selftest *self, FILE *file) {
    const edgesdk_program *program = self->runner->program;
    int64_t slot;
    double allowed;
    if (fread(&slot, sizeof slot, 1, file) != 1 || fread(&allowed, sizeof allowed, 1, file) != 1) return 0;
    int64_t output = slot - program->tensor_count - program->state_count;
    if (slot < 0 || output >= program->output_count || (slot >= program->tensor_count && output < 0)) return 0;
    size_t bytes = output < 0 ? program->tensors[slot].bytes : edgesdk_output(self->runner->model, output)->bytes;
    expectation *expected = &self->slots[slot];
    expected->allowed = allowed;
    if (!expected->values) expected->values = runner_allocate(1, bytes);
    return fread(expected->values, 1, bytes, file) == bytes;
}

static int test_frame(selftest *self, FILE *file, int reset, int count) {
    runner *open = self->runner;
    int whole = !runner_read_inputs(open, file);
    for (int i = 0; i < count && whole; i++) whole = read_expectation(self, file);
    if (!whole) return runner_fail(RUNNER_FAILED, "selftest.bin is damaged");
    if (reset) edgesdk_reset(open->model);
    if (runner_frame(open, check_pieces, self)) return RUNNER_FAILED;
    const expectation *expected = self->slots + open->program->tensor_count + open->program->state_count;
    for (int i = 0; i < open->program->output_count; i++) {
        const edgesdk_tensor *tensor = edgesdk_output(open->model, i);
        if (!expected[i].values) return runner_fail(RUNNER_FAILED, "selftest.bin is damaged");
        check(self, tensor, open->outputs[i], expected[i].values, tensor->bytes, expected[i].allowed);
    }
    return self->failed;
}

int runner_selftest(runner *open) {
    FILE *file = runner_release_file(open->settings, "selftest.bin");
    if (!file) return runner_fail(RUNNER_FAILED, "%s has no selftest.bin", open->settings->folder);
    int slots = open->program->tensor_count + open->program->state_count + open->program->output_count;
    selftest self = {.runner = open, .slots = runner_allocate(slots, sizeof(expectation))};
    int status = RUNNER_OK;
    for (int32_t header[2]; !status && fread(header, sizeof header, 1, file) == 1; self.frame++)
        status = test_frame(&self, file, header[0], header[1]);
    if (!self.frame) status = runner_fail(RUNNER_FAILED, "selftest.bin has no samples");
    if (!status) fprintf(open->out, "self-test passed: %d frames\n", self.frame);
    for (int i = 0; i < slots; i++) free(self.slots[i].values);
    free(self.slots);
    fclose(file);
    return status;
}

int runner_first_sample(runner *self) {
    FILE *file = runner_release_file(self->settings, "selftest.bin");
    if (!file) return RUNNER_OK;
    fseek(file, 2 * sizeof(int32_t), SEEK_SET);
    int status = runner_read_inputs(self, file);
    fclose(file);
    return status;
}
