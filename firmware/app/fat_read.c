// Reading files and listing folders.
#include <string.h>

#include "fat.h"

#define MOST_FOLDER_BYTES (65536 * FAT_ENTRY_BYTES)  // which also ends a chain that loops
#define UNITS_PER_PART 13
#define MOST_PARTS 20

enum { VOLUME_LABEL = 0x08, FOLDER = 0x10, LONG_NAME = 0x0f, LONG_NAME_MASK = 0x3f, FINAL_PART = 0x40 };
enum { LOWER_CASE_STEM = 0x08, LOWER_CASE_SUFFIX = 0x10 };

// A long name is stored before its entry, in UTF-16, last part first.
typedef struct {
    uint16_t units[MOST_PARTS * UNITS_PER_PART + 1];
    uint8_t part, checksum;  // `part` is 0 if there is no name
} long_name;

static fat_file open_at(fat_volume *volume, uint32_t cluster, bool is_folder, uint32_t bytes) {
    return (fat_file){volume, is_folder, cluster, is_folder ? MOST_FOLDER_BYTES : bytes, .cluster = cluster};
}

fat_file fat_root(fat_volume *volume) {
    return open_at(volume, volume->root_cluster, true, 0);
}

qc_status fat_locate(fat_file *file, uint32_t *sector) {
    fat_volume *volume = file->volume;
    *sector = 0;
    if (file->is_folder && !file->first_cluster) {
        if (file->position < volume->root_bytes)
            *sector = volume->root_sector + file->position / SECTOR_BYTES;
        return QC_OK;
    }
    uint32_t index = file->position / volume->cluster_bytes;
    if (index < file->cluster_index) {
        file->cluster = file->first_cluster;
        file->cluster_index = 0;
    }
    if (file->cluster - 2 >= volume->clusters || index >= volume->clusters)
        return fat_damaged();
    for (uint32_t next; file->cluster_index < index; file->cluster_index++, file->cluster = next) {
        QC_TRY(fat_follow(volume, file->cluster, &next));
        if (next == FAT_END)
            return QC_OK;
    }
    *sector = volume->data_sector + (file->cluster - 2) * (volume->cluster_bytes / SECTOR_BYTES) +
              file->position % volume->cluster_bytes / SECTOR_BYTES;
    return QC_OK;
}

// How many of the next `wanted` bytes lie one after another on the card.
static qc_status contiguous_bytes(fat_file *file, uint32_t wanted, uint32_t *bytes) {
    uint32_t cluster_bytes = file->volume->cluster_bytes;
    uint64_t reach = cluster_bytes - file->position % cluster_bytes;
    for (uint32_t next; reach < wanted; reach += cluster_bytes) {
        QC_TRY(fat_follow(file->volume, file->cluster, &next));
        if (next != file->cluster + 1)
            break;
        file->cluster = next;
        file->cluster_index++;
    }
    *bytes = (uint32_t)QC_MIN(reach, wanted);
    return QC_OK;
}

qc_status fat_read(fat_file *file, void *buffer, uint32_t bytes) {
    if (file->position > file->bytes || bytes > file->bytes - file->position)
        return qc_fail(QC_DAMAGED, "the file is cut short");
    fat_cache *cache = &file->volume->data;
    for (uint8_t *next = buffer; bytes;) {
        uint32_t sector, taken, offset = file->position % SECTOR_BYTES;
        QC_TRY(fat_locate(file, &sector));
        if (!sector)
            return fat_damaged();
        if (offset || bytes < SECTOR_BYTES || (uintptr_t)next % 4) {
            taken = QC_MIN(bytes, SECTOR_BYTES - offset);
            QC_TRY(fat_load(file->volume, cache, sector));
            memcpy(next, cache->bytes + offset, taken);
        } else {
            QC_TRY(contiguous_bytes(file, bytes - bytes % SECTOR_BYTES, &taken));
            QC_TRY(disk_read(sector, taken / SECTOR_BYTES, next));
        }
        next += taken;
        bytes -= taken;
        file->position += taken;
    }
    return QC_OK;
}

qc_status fat_next_slot(fat_file *folder, uint8_t **slot) {
    uint32_t sector = 0;
    *slot = NULL;
    if (folder->position < folder->bytes)
        QC_TRY(fat_locate(folder, &sector));
    if (!sector)
        return QC_OK;
    QC_TRY(fat_load(folder->volume, &folder->volume->data, sector));
    *slot = folder->volume->data.bytes + folder->position % SECTOR_BYTES;
    folder->position += FAT_ENTRY_BYTES;
    return QC_OK;
}

static void take_part(long_name *name, const uint8_t *slot) {
    static const uint8_t offsets[UNITS_PER_PART] = {1, 3, 5, 7, 9, 14, 16, 18, 20, 22, 24, 28, 30};
    uint8_t part = slot[0] & (uint8_t)~FINAL_PART;
    bool follows = part + 1 == name->part && slot[13] == name->checksum;
    name->part = (slot[0] & FINAL_PART || follows) && part <= MOST_PARTS ? part : 0;
    name->checksum = slot[13];
    if (!name->part)
        return;
    for (unsigned i = 0; i < UNITS_PER_PART; i++)
        name->units[(part - 1u) * UNITS_PER_PART + i] = (uint16_t)little16(slot + offsets[i]);
    if (slot[0] & FINAL_PART)
        name->units[part * UNITS_PER_PART] = 0;
}

static bool belongs_to(const long_name *name, const uint8_t *slot) {
    uint8_t checksum = 0;
    for (unsigned i = 0; i < 11; i++)
        checksum = (uint8_t)((checksum >> 1 | checksum << 7) + slot[i]);
    return name->part == 1 && name->checksum == checksum && name->units[0];
}

static void to_utf8(const uint16_t *units, char *text) {
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    while (*units) {
        uint32_t code = *units++;
        if (code >> 10 == 0x36 && *units >> 10 == 0x37)  // a surrogate pair
            code = 0x10000 + ((code & 0x3ff) << 10 | (*units++ & 0x3ffu));
        unsigned more = (unsigned)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        *text++ = (char)(leads[more] | code >> 6 * more);
        while (more--)
            *text++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
    *text = '\0';
}

static char lower(char letter) {
    return letter >= 'A' && letter <= 'Z' ? (char)(letter - 'A' + 'a') : letter;
}

static char *copy_short_part(char *text, const uint8_t *part, unsigned length, bool lower_case) {
    while (length && part[length - 1] == ' ')
        length--;
    for (unsigned i = 0; i < length; i++)
        *text++ = lower_case ? lower((char)part[i]) : (char)part[i];
    return text;
}

static void copy_short_name(const uint8_t *slot, char *text) {
    text = copy_short_part(text, slot, 8, slot[FAT_CASE] & LOWER_CASE_STEM);
    if (slot[8] != ' ')
        *text++ = '.';
    *copy_short_part(text, slot + 8, 3, slot[FAT_CASE] & LOWER_CASE_SUFFIX) = '\0';
}

qc_status fat_next(fat_file *folder, fat_entry *entry) {
    long_name name = {.part = 0};
    for (;;) {
        uint8_t *slot;
        entry->name[0] = '\0';
        QC_TRY(fat_next_slot(folder, &slot));
        if (!slot || slot[0] == FAT_UNUSED) {
            folder->position = folder->bytes;
            return QC_OK;
        }
        if (slot[0] != FAT_DELETED && (slot[FAT_ATTRIBUTES] & LONG_NAME_MASK) == LONG_NAME) {
            take_part(&name, slot);
            continue;
        }
        if (belongs_to(&name, slot))
            to_utf8(name.units, entry->name);
        else
            copy_short_name(slot, entry->name);
        name.part = 0;
        if (slot[0] == FAT_DELETED || slot[FAT_ATTRIBUTES] & VOLUME_LABEL || !entry->name[0] || entry->name[0] == '.')
            continue;
        uint32_t high = folder->volume->fat32 ? little16(slot + FAT_CLUSTER_HIGH) : 0;
        entry->file = open_at(folder->volume, high << 16 | little16(slot + FAT_CLUSTER_LOW),
                              slot[FAT_ATTRIBUTES] & FOLDER, little32(slot + FAT_SIZE));
        return QC_OK;
    }
}

bool fat_same_name(const char *a, const char *b) {
    for (; *a && lower(*a) == lower(*b); b++)
        a++;
    return *a == *b;
}

bool fat_has_suffix(const char *name, const char *suffix) {
    return strlen(name) > strlen(suffix) && fat_same_name(name + strlen(name) - strlen(suffix), suffix);
}

qc_status fat_find(fat_file folder, const char *name, fat_entry *entry) {
    do
        QC_TRY(fat_next(&folder, entry));
    while (entry->name[0] && !fat_same_name(entry->name, name));
    return QC_OK;
}

qc_status fat_find_sibling(const fat_entry *other, const char *suffix, fat_entry *entry) {
    char name[FAT_NAME_BYTES];
    strcpy(name, other->name);
    strcpy(name + strlen(name) - FAT_SUFFIX_LENGTH, suffix);
    QC_TRY(fat_find(fat_root(other->file.volume), name, entry));
    if (entry->name[0] && entry->file.is_folder)
        entry->name[0] = '\0';
    return QC_OK;
}
