// Making a file and appending to it. A cluster is marked as taken before anything points to it, and the file's
// size grows only once its data is on the card.
#include <string.h>

#include "fat.h"

#define ARCHIVE 0x20
#define FIRST_OF_1980 0x21  // the board has no clock
#define INFO_SIGNATURE 0x41615252u
#define INFO_FREE_CLUSTERS 488

static qc_status save_data(fat_volume *volume, uint32_t sector) {
    volume->data.valid = false;  // it differs from the card if the write fails
    QC_TRY(disk_write(sector, 1, volume->data.bytes));
    volume->data.sector = sector;
    volume->data.valid = true;
    return QC_OK;
}

static qc_status take_cluster(fat_volume *volume, uint32_t *cluster) {
    for (; volume->next_free - 2 < volume->clusters; volume->next_free++) {
        uint32_t value;
        QC_TRY(fat_get(volume, volume->next_free, &value));
        if (value == 0) {
            *cluster = volume->next_free++;
            return fat_set(volume, *cluster, FAT_END);
        }
    }
    return qc_fail(QC_IO, "the card is full");
}

static qc_status count_taken(fat_volume *volume, uint32_t clusters) {
    if (!volume->info_sector || !clusters)
        return QC_OK;
    uint8_t *info = volume->data.bytes;
    QC_TRY(fat_load(volume, &volume->data, volume->info_sector));
    uint32_t free_clusters = little32(info + INFO_FREE_CLUSTERS);
    if (little32(info) != INFO_SIGNATURE || free_clusters > volume->clusters || free_clusters < clusters)
        return QC_OK;
    put_little(info + INFO_FREE_CLUSTERS, free_clusters - clusters, 4);
    return save_data(volume, volume->info_sector);
}

// `folder` has been read to the end of its chain.
static qc_status extend_folder(fat_file *folder) {
    fat_volume *volume = folder->volume;
    uint32_t cluster, sectors = volume->cluster_bytes / SECTOR_BYTES;
    if (!folder->first_cluster || folder->position >= folder->bytes)
        return qc_fail(QC_IO, "the card's root folder is full");
    QC_TRY(take_cluster(volume, &cluster));
    memset(volume->data.bytes, 0, SECTOR_BYTES);
    for (uint32_t i = 0; i < sectors; i++)
        QC_TRY(save_data(volume, volume->data_sector + (cluster - 2) * sectors + i));
    QC_TRY(fat_set(volume, folder->cluster, cluster));
    QC_TRY(fat_save_table(volume));
    return count_taken(volume, 1);
}

qc_status fat_create(fat_volume *volume, const char *short_name, fat_file *file) {
    fat_file root = fat_root(volume);
    uint8_t *slot;
    do {
        QC_TRY(fat_next_slot(&root, &slot));
        if (!slot)
            QC_TRY(extend_folder(&root));
    } while (!slot || (slot[0] != FAT_UNUSED && slot[0] != FAT_DELETED));
    memset(slot, 0, FAT_ENTRY_BYTES);
    memcpy(slot, short_name, 11);
    slot[FAT_ATTRIBUTES] = ARCHIVE;
    put_little(slot + FAT_DATE, FIRST_OF_1980, 2);
    *file = (fat_file){volume, .entry_sector = volume->data.sector};
    file->entry_offset = (uint32_t)(slot - volume->data.bytes);
    return save_data(volume, file->entry_sector);
}

static qc_status extend_file(fat_file *file) {
    uint32_t cluster;
    QC_TRY(take_cluster(file->volume, &cluster));
    if (file->first_cluster)
        return fat_set(file->volume, file->cluster, cluster);
    file->first_cluster = file->cluster = cluster;
    return QC_OK;
}

// Writes as much as goes into one cluster, or one sector if it is not whole.
static qc_status write_piece(fat_file *file, const uint8_t *data, uint32_t bytes) {
    fat_volume *volume = file->volume;
    uint32_t sector, taken, offset = file->position % SECTOR_BYTES;
    QC_TRY(fat_locate(file, &sector));
    if (!sector)
        return fat_damaged();
    if (offset || bytes < SECTOR_BYTES || (uintptr_t)data % 4) {
        taken = QC_MIN(bytes, SECTOR_BYTES - offset);
        if (offset)
            QC_TRY(fat_load(volume, &volume->data, sector));
        else
            memset(volume->data.bytes, 0, SECTOR_BYTES);
        memcpy(volume->data.bytes + offset, data, taken);
        QC_TRY(save_data(volume, sector));
    } else {
        taken = QC_MIN(bytes - bytes % SECTOR_BYTES, volume->cluster_bytes - file->position % volume->cluster_bytes);
        QC_TRY(disk_write(sector, taken / SECTOR_BYTES, data));
    }
    file->position += taken;
    return QC_OK;
}

static qc_status write_all(fat_file *file, const uint8_t *data, uint32_t bytes, uint32_t *clusters) {
    for (uint32_t done = 0; done < bytes; done = file->position - file->bytes) {
        if (file->position % file->volume->cluster_bytes == 0) {
            QC_TRY(extend_file(file));
            ++*clusters;
        }
        QC_TRY(write_piece(file, data + done, bytes - done));
    }
    return QC_OK;
}

qc_status fat_append(fat_file *file, const void *data, uint32_t bytes) {
    fat_volume *volume = file->volume;
    if (bytes > UINT32_MAX - file->bytes)
        return qc_fail(QC_IO, "the file has reached FAT's limit of 4 GiB");
    uint32_t clusters = 0;
    qc_status status = write_all(file, data, bytes, &clusters);  // what fitted on a full card is kept
    file->bytes = file->position;
    QC_TRY(fat_save_table(volume));
    QC_TRY(fat_load(volume, &volume->data, file->entry_sector));
    uint8_t *slot = volume->data.bytes + file->entry_offset;
    put_little(slot + FAT_CLUSTER_HIGH, file->first_cluster >> 16, 2);
    put_little(slot + FAT_CLUSTER_LOW, file->first_cluster, 2);
    put_little(slot + FAT_SIZE, file->bytes, 4);
    QC_TRY(save_data(volume, file->entry_sector));
    QC_TRY(count_taken(volume, clusters));
    return status;
}
