// Finding the volume on the card, and its allocation table.
#include <string.h>

#include "fat.h"

#define PARTITIONS 4
#define PARTITION_TABLE 446
#define FEWEST_FAT16_CLUSTERS 4085u
#define MOST_FAT16_CLUSTERS 65524u
#define MOST_FAT32_CLUSTERS 0x0ffffff4u

enum { PARTITION_EXFAT_OR_NTFS = 0x07, PARTITION_GPT = 0xee };

static qc_status unusable(const char *reason) {
    return qc_fail(QC_IO, "the card %s: format it as FAT32 with an MBR partition table, and fill it again", reason);
}

qc_status fat_damaged(void) {
    return qc_fail(QC_DAMAGED, "the card's file system is damaged: check it on a computer");
}

qc_status fat_save_table(fat_volume *volume) {
    fat_cache *cache = &volume->table;
    for (uint32_t copy = 0; cache->changed && copy < volume->tables; copy++)
        QC_TRY(disk_write(cache->sector + copy * volume->table_sectors, 1, cache->bytes));
    cache->changed = false;
    return QC_OK;
}

qc_status fat_load(fat_volume *volume, fat_cache *cache, uint32_t sector) {
    if (cache->valid && cache->sector == sector)
        return QC_OK;
    if (cache->changed)
        QC_TRY(fat_save_table(volume));
    cache->valid = false;
    QC_TRY(disk_read(sector, 1, cache->bytes));
    cache->valid = true;
    cache->sector = sector;
    return QC_OK;
}

static qc_status table_entry(fat_volume *volume, uint32_t cluster, uint8_t **entry) {
    uint32_t offset = cluster * (volume->fat32 ? 4 : 2);
    *entry = volume->table.bytes + offset % SECTOR_BYTES;
    if (cluster - 2 >= volume->clusters)
        return fat_damaged();
    return fat_load(volume, &volume->table, volume->first_table + offset / SECTOR_BYTES);
}

qc_status fat_get(fat_volume *volume, uint32_t cluster, uint32_t *value) {
    uint8_t *entry;
    QC_TRY(table_entry(volume, cluster, &entry));
    *value = volume->fat32 ? little32(entry) & FAT_END : little16(entry);
    return QC_OK;
}

qc_status fat_set(fat_volume *volume, uint32_t cluster, uint32_t value) {
    uint8_t *entry;
    QC_TRY(table_entry(volume, cluster, &entry));
    if (volume->fat32)
        put_little(entry, (little32(entry) & ~FAT_END) | value, 4);
    else
        put_little(entry, value, 2);
    volume->table.changed = true;
    return QC_OK;
}

qc_status fat_follow(fat_volume *volume, uint32_t cluster, uint32_t *next) {
    QC_TRY(fat_get(volume, cluster, next));
    if (*next >= (volume->fat32 ? 0x0ffffff8u : 0xfff8u))
        *next = FAT_END;
    return *next == FAT_END || *next - 2 < volume->clusters ? QC_OK : fat_damaged();
}

static bool is_exfat(const uint8_t *boot) {
    return memcmp(boot + 3, "EXFAT   ", 8) == 0;
}

static bool is_fat(const uint8_t *boot) {
    uint32_t cluster_sectors = boot[13];
    return (boot[0] == 0xeb || boot[0] == 0xe9) && little16(boot + 11) == SECTOR_BYTES && cluster_sectors &&
           (cluster_sectors & (cluster_sectors - 1)) == 0 && little16(boot + 14) && boot[16];
}

static qc_status read_fat32_fields(fat_volume *volume, const uint8_t *boot, uint32_t start) {
    uint32_t flags = little16(boot + 40), active = flags & 0xf, info = little16(boot + 48);
    if (flags & 0x80) {  // the tables are not mirrored
        if (active >= volume->tables)
            return fat_damaged();
        volume->first_table += active * volume->table_sectors;
        volume->tables = 1;
    }
    volume->root_cluster = little32(boot + 44);
    volume->info_sector = info > 0 && info < little16(boot + 14) ? start + info : 0;
    return volume->root_cluster - 2 < volume->clusters ? QC_OK : fat_damaged();
}

// The volume must lie within its `room` sectors, so that no write can reach another partition.
static qc_status read_boot_sector(fat_volume *volume, uint32_t start, uint32_t room) {
    const uint8_t *boot = volume->data.bytes;
    uint32_t sectors = little16(boot + 19) ? little16(boot + 19) : little32(boot + 32);
    volume->fat32 = little16(boot + 22) == 0;
    volume->table_sectors = volume->fat32 ? little32(boot + 36) : little16(boot + 22);
    volume->tables = boot[16];
    volume->root_bytes = little16(boot + 17) * FAT_ENTRY_BYTES;
    uint64_t root = little16(boot + 14) + (uint64_t)volume->tables * volume->table_sectors;
    uint64_t data = root + (volume->root_bytes + SECTOR_BYTES - 1) / SECTOR_BYTES;
    if (sectors > room || sectors > UINT32_MAX - start || data >= sectors)
        return fat_damaged();
    volume->first_table = start + little16(boot + 14);
    volume->root_sector = start + (uint32_t)root;
    volume->data_sector = start + (uint32_t)data;
    volume->cluster_bytes = boot[13] * SECTOR_BYTES;
    volume->clusters = (sectors - (uint32_t)data) / boot[13];
    if (!volume->fat32 && volume->clusters < FEWEST_FAT16_CLUSTERS)
        return unusable("is FAT12");
    uint64_t table_entries = (uint64_t)volume->table_sectors * SECTOR_BYTES / (volume->fat32 ? 4 : 2);
    if (volume->clusters + 2ull > table_entries ||
        volume->clusters > (volume->fat32 ? MOST_FAT32_CLUSTERS : MOST_FAT16_CLUSTERS))
        return fat_damaged();
    return volume->fat32 ? read_fat32_fields(volume, boot, start) : QC_OK;
}

qc_status fat_mount(fat_volume *volume, void *work) {
    *volume = (fat_volume){.table.bytes = work, .data.bytes = (uint8_t *)work + SECTOR_BYTES, .next_free = 2};
    const uint8_t *sector = volume->data.bytes;
    QC_TRY(fat_load(volume, &volume->data, 0));
    if (is_exfat(sector))
        return unusable("is exFAT");
    if (little16(sector + 510) != 0xaa55)
        return unusable("is not formatted");
    if (is_fat(sector))
        return read_boot_sector(volume, 0, UINT32_MAX);

    uint8_t table[PARTITIONS][16];
    memcpy(table, sector + PARTITION_TABLE, sizeof table);
    const char *reason = "has no FAT partition";
    for (unsigned i = 0; i < PARTITIONS; i++) {
        uint32_t type = table[i][4], start = little32(table[i] + 8);
        if (type == PARTITION_GPT)
            return unusable("has a GPT partition table");
        if (!type || !start)
            continue;
        QC_TRY(fat_load(volume, &volume->data, start));
        if (is_fat(sector))
            return read_boot_sector(volume, start, little32(table[i] + 12));
        if (is_exfat(sector) || type == PARTITION_EXFAT_OR_NTFS)
            reason = is_exfat(sector) ? "is exFAT" : "is exFAT or NTFS";
    }
    return unusable(reason);
}
