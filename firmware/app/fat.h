// FAT16 and FAT32, with long names. Nothing read from the card is trusted.
//
// Files are read, and new ones can be made in the root folder and appended to. No other file's entry,
// chain or data is ever changed, and the order of writes is such that a power cut at most leaks clusters.
#ifndef FAT_H
#define FAT_H

#include "board.h"

#define FAT_WORK_BYTES (2 * SECTOR_BYTES)
#define FAT_NAME_BYTES (3 * 260 + 1)
#define FAT_SUFFIX_LENGTH 4  // with its dot
#define FAT_ENTRY_BYTES 32u
#define FAT_END 0x0fffffffu  // what fat_follow gives for the last cluster of a chain

typedef struct {
    uint8_t *bytes;
    uint32_t sector;
    bool valid, changed;
} fat_cache;

typedef struct {
    bool fat32;
    uint32_t first_table, table_sectors, tables;  // those that are in use
    uint32_t root_sector, root_bytes, root_cluster;
    uint32_t data_sector, cluster_bytes, clusters;
    uint32_t info_sector, next_free;
    fat_cache table, data;
} fat_volume;

// A file or a folder. FAT16's root folder has no clusters.
typedef struct {
    fat_volume *volume;
    bool is_folder;
    uint32_t first_cluster, bytes, position;
    uint32_t cluster, cluster_index;  // the last one visited
    uint32_t entry_sector, entry_offset;
} fat_file;

typedef struct {
    char name[FAT_NAME_BYTES];  // UTF-8; empty at the end of the folder
    fat_file file;
} fat_entry;

// fat_volume.c
qc_status fat_mount(fat_volume *volume, void *work);
qc_status fat_load(fat_volume *volume, fat_cache *cache, uint32_t sector);
qc_status fat_save_table(fat_volume *volume);
qc_status fat_get(fat_volume *volume, uint32_t cluster, uint32_t *value);
qc_status fat_set(fat_volume *volume, uint32_t cluster, uint32_t value);
qc_status fat_follow(fat_volume *volume, uint32_t cluster, uint32_t *next);
qc_status fat_damaged(void);

// fat_read.c
fat_file fat_root(fat_volume *volume);
qc_status fat_locate(fat_file *file, uint32_t *sector);  // of `position`; 0 if the chain ends before it
qc_status fat_read(fat_file *file, void *buffer, uint32_t bytes);
qc_status fat_next_slot(fat_file *folder, uint8_t **slot);  // NULL at the end
qc_status fat_next(fat_file *folder, fat_entry *entry);     // passes over names that start with a dot
qc_status fat_find(fat_file folder, const char *name, fat_entry *entry);
// The file in the root folder whose name is that of `other`, with another suffix of FAT_SUFFIX_LENGTH.
qc_status fat_find_sibling(const fat_entry *other, const char *suffix, fat_entry *entry);
bool fat_same_name(const char *a, const char *b);  // whatever their case
bool fat_has_suffix(const char *name, const char *suffix);

// fat_write.c. The caller makes sure that the name, in its 11-letter form, is new.
qc_status fat_create(fat_volume *volume, const char *short_name, fat_file *file);
qc_status fat_append(fat_file *file, const void *data, uint32_t bytes);

static inline uint32_t little16(const uint8_t *bytes) {
    return bytes[0] | (uint32_t)bytes[1] << 8;
}

static inline uint32_t little32(const uint8_t *bytes) {
    return little16(bytes) | little16(bytes + 2) << 16;
}

static inline void put_little(uint8_t *bytes, uint32_t value, unsigned count) {
    for (unsigned i = 0; i < count; i++)
        bytes[i] = (uint8_t)(value >> 8 * i);
}

// Offsets in a folder's entry.
enum { FAT_ATTRIBUTES = 11, FAT_CASE = 12, FAT_CLUSTER_HIGH = 20, FAT_DATE = 24, FAT_CLUSTER_LOW = 26, FAT_SIZE = 28 };
enum { FAT_UNUSED = 0x00, FAT_DELETED = 0xe5 };

#endif
