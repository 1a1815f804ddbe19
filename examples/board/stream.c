/* Streams raw frames through a model that has state, such as an LSTM, and resets that state on the way.
 *
 *     stream ~/edgesdk/NAME/current 500 < frames.bin > results.bin
 */
#include <edgesdk.h>
#include <stdio.h>
#include <stdlib.h>

static int fail(const char *message) {
    fprintf(stderr, "stream: %s\n", message);
    return 1;
}

int main(int argc, char **argv) {
    if (argc != 3) return fail("usage: stream FOLDER FRAME_TO_RESET_AT < frames > results");
    edgesdk_model *model = edgesdk_open(argv[1], NULL);
    if (!model) return fail(edgesdk_last_error());
    if (edgesdk_input_count(model) != 1 || edgesdk_output_count(model) != 1)
        return fail("expected a model with one input and one output");

    size_t input_bytes = edgesdk_input(model, 0)->bytes, output_bytes = edgesdk_output(model, 0)->bytes, got;
    void *input = malloc(input_bytes), *output = malloc(output_bytes);
    if (!input || !output) return fail("out of memory");

    long reset_at = atol(argv[2]);
    for (long frame = 0; (got = fread(input, 1, input_bytes, stdin)) == input_bytes; frame++) {
        if (frame == reset_at) edgesdk_reset(model);
        if (edgesdk_run(model, (const void *[]){input}, (void *[]){output})) return fail(edgesdk_last_error());
        fwrite(output, 1, output_bytes, stdout);
    }

    free(input);
    free(output);
    edgesdk_close(model);
    if (got) return fail("the last frame is cut short");
    return fflush(stdout) || ferror(stdout) ? fail("cannot write the results") : 0;
}
