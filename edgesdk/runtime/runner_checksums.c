/* CRC-32 as zlib computes it, and the check of a release's files against their list. */
#include <inttypes.h>
#include <string.h>

#include "runner.h"

uint32_t runner_crc32(uint32_t crc, const uint8_t *data, size_t size) {
    /* tables[n] gives a byte's effect on the CRC once n more bytes have followed it. */
    static uint32_t tables[8][256];
    if (!tables[7][1])
        for (uint32_t byte = 0; byte < 256; byte++)
            for (uint32_t value = byte, bit = 0; bit < 64; bit++)
                tables[bit / 8][byte] = value = (value >> 1) ^ (value & 1 ? 0xEDB88320 : 0);
    crc = ~crc;
    for (uint64_t word; size >= 8; data += 8, size -= 8) {
        memcpy(&word, data, 8);
        word ^= crc;
        crc = 0;
        for (int i = 0; i < 8; i++) crc ^= tables[7 - i][(word >> 8 * i) & 255];
    }
    while (size--) crc = (crc >> 8) ^ tables[0][(crc ^ *data++) & 255];
    return ~crc;
}

static int is_whole(const runner_settings *settings, const char *name, uint32_t expected) {
    FILE *file = runner_release_file(settings, name);
    if (!file) return 0;
    uint8_t block[16384];
    uint32_t crc = 0;
    for (size_t size; (size = fread(block, 1, sizeof block, file));) crc = runner_crc32(crc, block, size);
    fclose(file);
    return crc == expected;
}

/* Each line of checksums.txt has a file's SHA-256, for the installer, then its CRC-32 and its name.
   A build that has not been made a release has no list. */
int runner_verify(const runner_settings *settings) {
    FILE *list = runner_release_file(settings, "checksums.txt");
    if (!list) return RUNNER_OK;
    int status = RUNNER_OK, listed = 0;
    char name[256];
    for (uint32_t crc; fscanf(list, "%*64s %8" SCNx32 " %255s", &crc, name) == 2; listed++)
        if (!is_whole(settings, name, crc))
            status = runner_fail(RUNNER_FAILED, "%s/%s is damaged or missing; deploy again", settings->folder, name);
    if (!listed || !feof(list))
        status = runner_fail(RUNNER_FAILED, "%s/checksums.txt is damaged; deploy again", settings->folder);
    fclose(list);
    return status;
}
