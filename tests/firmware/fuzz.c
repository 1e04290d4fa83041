// Feeds seeded mutations of good files to the firmware's parsers, under the sanitizers.
//
//     fuzz model SEED COUNT NAME.qcp NAME.qcw     the checksum is made right again, and what loads is also run
//     fuzz fat SEED COUNT CARD.img                every folder and file is read, and a new file is written
#define _POSIX_C_SOURCE 200112L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fat.h"

#define MOST_JOB_BYTES (4u << 20)
#define MOST_SECTORS 4096
#define MOST_DISK_CALLS 300000

static uint64_t state, now_us;

static uint32_t below(uint32_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((state >> 32) * limit >> 32);
}

static void mutate(uint8_t *bytes, uint32_t count) {
    static const uint32_t edges[] = {0, 1, 2, 3, 4, 8, 16, 255, 256, 4096, 65535, 65536, 1 << 24, 0x0ffffff7,
                                     0x0fffffff, 0x7fffffff, 0x80000000, 0xfffffff8, 0xffffffff};
    uint32_t at = below(count / 4) * 4, word;
    memcpy(&word, bytes + at, 4);
    const uint32_t choices[] = {edges[below(QC_COUNT(edges))], word ^ 1u << below(32), word + below(5) - 2,
                                word + 8 * (below(9) - 4), little32(bytes + below(count / 4) * 4)};
    if (below(4))
        put_little(bytes + at, choices[below(QC_COUNT(choices))], 4);
    else
        bytes[below(count)] = (uint8_t)edges[below(QC_COUNT(edges))];
}

static uint8_t *allocate(size_t bytes) {
    void *memory;
    return posix_memalign(&memory, QC_ALIGNMENT, bytes) ? NULL : memory;
}

static uint8_t *read_file(const char *path, uint32_t *bytes) {
    FILE *file = fopen(path, "rb");
    fseek(file, 0, SEEK_END);
    *bytes = (uint32_t)ftell(file);
    rewind(file);
    uint8_t *contents = allocate(*bytes);
    *bytes = (uint32_t)fread(contents, 1, *bytes, file);
    fclose(file);
    return contents;
}

// Time flies, so that instructions that make no sense soon meet their deadline.
uint64_t qc_port_microseconds(void) {
    return now_us += 1000000000;
}

// Models run on the software device, which has no registers.
uint32_t qc_port_read(uintptr_t address) {
    (void)address;
    abort();
}

void qc_port_write(uintptr_t address, uint32_t value) {
    (void)address, (void)value;
    abort();
}

uint32_t qc_port_bus_address(const void *memory) {
    (void)memory;
    abort();
}

void qc_port_reset_overlay(void) {}

void qc_port_idle(void) {}

void qc_port_clean(const void *memory, size_t bytes) {
    (void)memory, (void)bytes;
}

void qc_port_invalidate(void *memory, size_t bytes) {
    (void)memory, (void)bytes;
}

static bool use(qc_job *job) {
    const qc_model *model = job->model;
    static uint8_t input[MOST_JOB_BYTES];
    for (uint32_t i = 0; i < model->record->inputs.count; i++)
        if (model->inputs[i].frame_bytes <= sizeof input)
            qc_set_input(job, i, model->record->batch - 1, input, model->inputs[i].frame_bytes);
    if (qc_submit(job, model->record->batch) != QC_OK || qc_wait(job) != QC_OK)
        return false;
    qc_box boxes[16];
    qc_class best[QC_TOP_CLASSES];
    char text[64];
    for (uint32_t i = 0; i < model->record->outputs.count; i++)
        for (uint32_t count = qc_top_classes(qc_output(job, i, 0), best); count--;) {
            const char *name = qc_class_name(model, best[count].index);
            qc_format(text, sizeof text, "%.1f %s", best[count].probability, name ? name : "");
        }
    qc_detect(job, 0, boxes, QC_COUNT(boxes));
    static qc_layer layers[QC_MAX_LAYERS];
    if (model->known_answer)
        qc_check(job, layers);
    return true;
}

// One section, or the header and its table.
static void mutate_program(uint8_t *file, const uint8_t *good) {
    const qc_file_header *header = (const qc_file_header *)good;
    const qc_section_record *table = (const qc_section_record *)(header + 1);
    uint32_t which = below(2 * header->sections), index = QC_MIN(which, header->sections) - 1;
    if (which == 0)
        mutate(file, (uint32_t)(sizeof *header + header->sections * sizeof *table));
    else if (table[index].bytes >= 4)
        mutate(file + table[index].offset, table[index].bytes);
}

static uint32_t fuzz_model(uint32_t count, char **paths) {
    uint32_t program_bytes, weights_bytes, accepted = 0;
    uint8_t *good = read_file(paths[0], &program_bytes), *weights = read_file(paths[1], &weights_bytes);
    uint8_t *program = allocate(program_bytes);
    qc_device device;
    qc_open_software(&device, allocate(qc_software_bytes()), qc_software_bytes());
    while (count--) {
        memcpy(program, good, program_bytes);
        for (uint32_t changes = 1 + below(4); changes--;)
            mutate_program(program, good);
        put_little(program + 4, qc_crc32(program + 8, program_bytes - 8), 4);
        qc_model model;
        qc_job job;
        if (qc_load(&model, &device, program, program_bytes, weights, weights_bytes) != QC_OK ||
            qc_job_bytes(&model) > MOST_JOB_BYTES)
            continue;
        uint8_t *memory = allocate(qc_job_bytes(&model));
        accepted += qc_job_init(&job, &device, &model, memory, qc_job_bytes(&model)) == QC_OK && use(&job);
        free(memory);
    }
    return accepted;
}

// The card, and what it takes to undo an attempt's changes.
static uint8_t *disk;
static uint32_t disk_bytes, disk_calls, changed, noted, structure[MOST_SECTORS];
static bool noting;
static struct {
    uint32_t sector;
    uint8_t bytes[SECTOR_BYTES];
} originals[MOST_SECTORS];

static uint8_t *change(uint32_t sector) {
    originals[changed].sector = sector;
    memcpy(originals[changed++].bytes, disk + sector * SECTOR_BYTES, SECTOR_BYTES);
    return disk + sector * SECTOR_BYTES;
}

static bool is_on_disk(uint32_t sector, uint32_t sectors) {
    if (++disk_calls > MOST_DISK_CALLS) {
        fputs("the card is read without end\n", stderr);
        abort();
    }
    return (uint64_t)sector + sectors <= disk_bytes / SECTOR_BYTES;
}

qc_status disk_read(uint32_t sector, uint32_t sectors, void *buffer) {
    if (!is_on_disk(sector, sectors))
        return QC_IO;
    if (noting && noted < MOST_SECTORS)
        structure[noted++] = sector;
    memcpy(buffer, disk + sector * SECTOR_BYTES, sectors * SECTOR_BYTES);
    return QC_OK;
}

qc_status disk_write(uint32_t sector, uint32_t sectors, const void *buffer) {
    if (!is_on_disk(sector, sectors))
        return QC_IO;
    uint32_t first = little32(disk + 454);
    if (sector <= first || sector - first + sectors > little32(disk + 458)) {
        fputs("a write left the partition, or hit its boot sector\n", stderr);
        abort();
    }
    for (uint32_t i = 0; i < sectors; i++)
        memcpy(change(sector + i), (const uint8_t *)buffer + i * SECTOR_BYTES, SECTOR_BYTES);
    return QC_OK;
}

static qc_status walk(fat_file folder, bool is_root) {
    fat_entry entry, sibling;
    for (uint32_t entries = 0; entries < 64; entries++) {
        QC_TRY(fat_next(&folder, &entry));
        if (!entry.name[0])
            break;
        if (entry.file.is_folder) {
            QC_TRY(is_root ? walk(entry.file, false) : QC_OK);
            continue;
        }
        if (fat_has_suffix(entry.name, ".qcp"))
            QC_TRY(fat_find_sibling(&entry, ".qcw", &sibling));
        uint32_t bytes = QC_MIN(entry.file.bytes, 1u << 16);
        uint8_t *contents = allocate(bytes);
        qc_status status = fat_read(&entry.file, contents, bytes);
        free(contents);
        QC_TRY(status);
    }
    return QC_OK;
}

static bool visit(void) {
    static uint8_t data[3000];
    uint8_t *work = allocate(FAT_WORK_BYTES);
    fat_volume volume;
    fat_file file;
    disk_calls = 0;
    bool mounted = fat_mount(&volume, work) == QC_OK;
    bool read = mounted && walk(fat_root(&volume), true) == QC_OK;
    bool written = mounted && fat_create(&volume, "RES0001 TXT", &file) == QC_OK &&
                   fat_append(&file, data, below(sizeof data)) == QC_OK &&
                   fat_append(&file, data, sizeof data) == QC_OK;
    free(work);
    while (changed--)
        memcpy(disk + originals[changed].sector * SECTOR_BYTES, originals[changed].bytes, SECTOR_BYTES);
    changed = 0;
    return read && written;
}

// Only sectors that are read from the good card are worth changing, and mostly their start or end.
static uint32_t fuzz_fat(uint32_t count, char **paths) {
    disk = read_file(paths[0], &disk_bytes);
    noting = true;
    if (!visit())
        return 0;
    noting = false;
    uint32_t accepted = 0;
    while (count--) {
        for (uint32_t changes = 1 + below(6); changes--;) {
            uint32_t which = below(4) ? below(noted) : below(2);
            uint8_t *sector = change(structure[which]);
            mutate(which ? sector : sector + 448, which < 2 || below(2) ? 64 : SECTOR_BYTES);
        }
        accepted += visit();
    }
    return accepted;
}

int main(int count, char **arguments) {
    if (count < 5)
        return 2;
    state = strtoull(arguments[2], NULL, 0);
    uint32_t (*fuzz)(uint32_t, char **) = strcmp(arguments[1], "fat") ? fuzz_model : fuzz_fat;
    printf("%u\n", fuzz((uint32_t)atoi(arguments[3]), arguments + 4));  // how many went all the way
    return 0;
}
