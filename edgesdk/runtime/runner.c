/* The runner's command line, and the model that its commands share. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "runner.h"

#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char USAGE[] =
    "usage: runner COMMAND [OPTION...]\n"
    "  info                     list the model's inputs and outputs\n"
    "  run INPUT... -o OUTPUT   run raw frames: a file for each input, and -o for each output; - is stdin or stdout\n"
    "  frames FILE              run a camera's frames, and print a line of JSON for each; or with -o, raw outputs\n"
    "  selftest                 run the release's samples against the emulator's outputs\n"
    "  bench                    time the model and its layers\n"
    "  stream                   serve edgesdk's run and compare on stdin and stdout\n"
    "options:\n"
    "  --threads N              how many cores share a frame\n"
    "  --cores 0,1              the cores to run on\n"
    "  --priority N             1 to 99: real time; -1 to -19: background\n"
    "  --unchecked              skip the release's checksums\n"
    "  --format NAME            frames: rgb, bgr, rgba, bgra, grey, yuyv, uyvy, nv12, nv21 or i420\n"
    "  --size WxH               frames: their size in pixels\n"
    "  --stride N               frames: the bytes from one row to the next, if rows are padded\n"
    "  --crop L,T,R,B           frames: the left, top, right and bottom of the part to use\n"
    "  --yuv NAME               frames: bt601 (the default), bt601-full, bt709 or bt709-full\n"
    "  --runs N, --seconds N    bench: stop at whichever comes first (1000 runs, 3 seconds)\n"
    "  --instances N            bench: run N frames at once, for throughput\n"
    "  --json                   bench: print JSON\n";

int runner_fail(int status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    fputs("runner: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    return status;
}

void *runner_allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory) exit(runner_fail(RUNNER_CANNOT_RUN, "out of memory"));
    return memory;
}

FILE *runner_release_file(const runner_settings *settings, const char *name) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", settings->folder, name);
    return fopen(path, "rb");
}

uint8_t *runner_data(const runner *self, edgesdk_address address) {
    return edgesdk_space_data(self->model, address.space) + address.offset;
}

size_t runner_slot_count(const edgesdk_program *program) {
    return (size_t)program->tensor_count + program->state_count + program->output_count;
}

int runner_open(runner *self, edgesdk_hook python, void *user) {
    self->model = edgesdk_open_with(self->settings->folder, &self->settings->options, python, user);
    if (!self->model) return runner_fail(RUNNER_CANNOT_RUN, "%s", edgesdk_last_error());
    if (user) *(edgesdk_model **)user = self->model;
    const edgesdk_program *program = self->program = edgesdk_program_of(self->model);
    self->inputs = runner_allocate(program->input_count, sizeof(void *));
    self->outputs = runner_allocate(program->output_count, sizeof(void *));
    for (int i = 0; i < program->input_count; i++)
        self->inputs[i] = runner_allocate(1, edgesdk_input(self->model, i)->bytes);
    for (int i = 0; i < program->output_count; i++)
        self->outputs[i] = runner_allocate(1, edgesdk_output(self->model, i)->bytes);
    return RUNNER_OK;
}

void runner_close(runner *self) {
    if (!self->model) return;
    for (int i = 0; i < self->program->input_count; i++) free(self->inputs[i]);
    for (int i = 0; i < self->program->output_count; i++) free(self->outputs[i]);
    free(self->inputs);
    free(self->outputs);
    edgesdk_close(self->model);
}

int runner_read_inputs(runner *self, FILE *file) {
    for (int i = 0; i < self->program->input_count; i++) {
        size_t bytes = edgesdk_input(self->model, i)->bytes;
        if (fread(self->inputs[i], 1, bytes, file) != bytes)
            return runner_fail(RUNNER_BAD_INPUT, "a frame is cut short");
    }
    return RUNNER_OK;
}

/* The model that is in a frame, so that a crash can name its layer. */
static const edgesdk_model *running;

static int run_watched(runner *self, const edgesdk_frame *frame, edgesdk_hook observer, void *user) {
    running = self->model;
    edgesdk_observe(self->model, observer, user);
    int failed = frame ? edgesdk_run_frame(self->model, frame, self->outputs)
                       : edgesdk_run(self->model, (const void *const *)self->inputs, self->outputs);
    edgesdk_observe(self->model, NULL, NULL);
    running = NULL;
    return failed ? runner_fail(RUNNER_FAILED, "%s", edgesdk_last_error()) : RUNNER_OK;
}

int runner_frame(runner *self, edgesdk_hook observer, void *user) { return run_watched(self, NULL, observer, user); }
int runner_camera_frame(runner *self, const edgesdk_frame *frame) { return run_watched(self, frame, NULL, NULL); }

static void report_crash(int number) {
    const char *layer = running ? edgesdk_running_layer(running) : NULL;
    const char *words[] = {"runner: ", layer ? "layer " : "the model", layer ? layer : "",
                           " crashed: ", strsignal(number), "\n"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (write(STDERR_FILENO, words[i], strlen(words[i])) < 0) break;
    _exit(RUNNER_FAILED);
}

static void print_tensor(FILE *out, const char *role, const edgesdk_tensor *tensor) {
    static const char *const types[] = {"float32", "int8", "uint8", "int16", "int32", "int64", "bool", "complex64"};
    fprintf(out, "%-6s %s: %s[", role, tensor->name, types[tensor->type]);
    for (int axis = 0; axis < tensor->rank; axis++) fprintf(out, "%s%d", axis ? "," : "", tensor->shape[axis]);
    fprintf(out, "], %zu bytes", tensor->bytes);
    if (tensor->channels == 1) fprintf(out, ", scale %.9g, zero point %d", tensor->scale[0], tensor->zero_point[0]);
    fputc('\n', out);
}

static int info(runner *self) {
    fprintf(self->out, "%d layers, built for %s\n", self->program->layer_count, self->program->cpu);
    for (int i = 0; i < self->program->input_count; i++)
        print_tensor(self->out, "input", edgesdk_input(self->model, i));
    for (int i = 0; i < self->program->output_count; i++)
        print_tensor(self->out, "output", edgesdk_output(self->model, i));
    const edgesdk_frames *frames = edgesdk_frames_of(self->model);
    if (frames) fprintf(self->out, "frames %s\n", frames->text);
    return RUNNER_OK;
}

static int parse_number(const char *name, const char *text, long low, long high, int *value) {
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *end || number < low || number > high)
        return runner_fail(RUNNER_BAD_INPUT, "--%s takes a number from %ld to %ld, not '%s'", name, low, high, text);
    *value = (int)number;
    return RUNNER_OK;
}

static int parse_cores(char *list, uint64_t *cores) {
    for (char *word; (word = strsep(&list, ","));) {
        int core;
        if (parse_number("cores", word, 0, 63, &core)) return RUNNER_BAD_INPUT;
        *cores |= UINT64_C(1) << core;
    }
    return RUNNER_OK;
}

static int parse_options(int argc, char **argv, runner_settings *settings) {
    const struct option known[] = {
        {"threads", required_argument, NULL, 't'},  {"cores", required_argument, NULL, 'c'},
        {"priority", required_argument, NULL, 'p'}, {"runs", required_argument, NULL, 'r'},
        {"seconds", required_argument, NULL, 's'},  {"instances", required_argument, NULL, 'i'},
        {"json", no_argument, &settings->json, 1},  {"unchecked", no_argument, &settings->unchecked, 1},
        {"format", required_argument, NULL, 'F'},   {"size", required_argument, NULL, 'S'},
        {"stride", required_argument, NULL, 'T'},   {"crop", required_argument, NULL, 'C'},
        {"yuv", required_argument, NULL, 'Y'},      {0},
    };
    int status = RUNNER_OK;
    settings->outputs = runner_allocate(argc, sizeof(char *));
    optind = 0;
    for (int key; !status && (key = getopt_long(argc, argv, "o:", known, NULL)) != -1;) switch (key) {
            case 'o': settings->outputs[settings->output_count++] = optarg; break;
            case 't': status = parse_number("threads", optarg, 1, 64, &settings->options.threads); break;
            case 'c': status = parse_cores(optarg, &settings->options.cores); break;
            case 'p': status = parse_number("priority", optarg, -19, 99, &settings->options.priority); break;
            case 'r': status = parse_number("runs", optarg, 1, 1000000, &settings->runs); break;
            case 's': status = parse_number("seconds", optarg, 1, 86400, &settings->seconds); break;
            case 'i': status = parse_number("instances", optarg, 1, 64, &settings->instances); break;
            case 'F': settings->format = optarg; break;
            case 'S': settings->size = optarg; break;
            case 'C': settings->crop = optarg; break;
            case 'Y': settings->yuv = optarg; break;
            case 'T': status = parse_number("stride", optarg, 1, 1 << 17, &settings->stride); break;
            case '?': status = RUNNER_BAD_INPUT; break;
        }
    settings->inputs = argv + optind;
    settings->input_count = argc - optind;
    return status;
}

int edgesdk_main(int argc, char **argv, edgesdk_hook python, void *user) {
    static const struct {
        const char *name;
        int (*run)(runner *);
    } commands[] = {{"info", info},          {"run", runner_run},       {"selftest", runner_selftest},
                    {"bench", runner_bench}, {"stream", runner_stream}, {"frames", runner_frames}};
    int (*command)(runner *) = NULL;
    for (size_t i = 0; argc > 1 && i < sizeof commands / sizeof *commands; i++)
        if (!strcmp(argv[1], commands[i].name)) command = commands[i].run;
    if (!command) {
        int asked = argc > 1 && !strcmp(argv[1], "--help");
        fputs(USAGE, asked ? stdout : stderr);
        return asked ? RUNNER_OK : RUNNER_BAD_INPUT;
    }

    /* The release is the folder that holds this program, wherever `current` points by now. */
    char program[PATH_MAX];
    if (!realpath(argv[0], program)) return runner_fail(RUNNER_CANNOT_RUN, "cannot find %s", argv[0]);
    runner_settings settings = {.folder = dirname(program), .runs = 1000, .seconds = 3, .instances = 1};
    if (parse_options(argc - 1, argv + 1, &settings)) return RUNNER_BAD_INPUT;
    if ((settings.input_count || settings.output_count) && command != runner_run && command != runner_frames)
        return runner_fail(RUNNER_BAD_INPUT, "%s takes no files", argv[1]);
    if (!settings.unchecked && edgesdk_check_release(settings.folder))
        return runner_fail(RUNNER_FAILED, "%s", edgesdk_last_error());

    static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};
    for (size_t i = 0; i < sizeof crashes / sizeof *crashes; i++) signal(crashes[i], report_crash);
    signal(SIGPIPE, SIG_IGN);
    runner self = {.settings = &settings, .out = fdopen(dup(STDOUT_FILENO), "wb")};
    if (!self.out) return runner_fail(RUNNER_BAD_INPUT, "standard output is closed");
    dup2(STDERR_FILENO, STDOUT_FILENO);

    int status = runner_open(&self, python, user);
    if (!status) status = command(&self);
    runner_close(&self);
    free(settings.outputs);
    if (fclose(self.out) && !status) status = runner_fail(RUNNER_CANNOT_RUN, "cannot write to standard output");
    return status;
}

#ifdef EDGESDK_RUNNER
int main(int argc, char **argv) {
    static char program[PATH_MAX];
    if (readlink("/proc/self/exe", program, sizeof program - 1) > 0) argv[0] = program;
    return edgesdk_main(argc, argv, NULL, NULL);
}
#endif
