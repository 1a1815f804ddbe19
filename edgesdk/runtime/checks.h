/* What is checked before a model runs, and how a failure is reported. Not public. */
#ifndef EDGESDK_CHECKS_H
#define EDGESDK_CHECKS_H

#include "program.h"

#pragma GCC visibility push(hidden)

/* Sets this thread's last error, and returns -1. The checks below return 0, or fail in this way. */
int edgesdk_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Whether this CPU has every instruction that the program uses. */
int edgesdk_check_cpu(const edgesdk_program *program);

/* Whether the files in a release's checksums.txt are whole. A build that is not a release has no such list. */
int edgesdk_check_release(const char *folder);

/* CRC-32 as zlib computes it. Start with a `crc` of 0. */
uint32_t edgesdk_crc32(uint32_t crc, const uint8_t *data, size_t size);

#pragma GCC visibility pop
#endif
