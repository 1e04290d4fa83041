// Takes the place of board/a9/chip.h, so that the real cache.c and sdhci.c run against the models here.
#ifndef CHIP_H
#define CHIP_H

#include <stdint.h>

#define CHIP_OVERLAY 0x40000000u
#define CHIP_SD 0xe0100000u
#define CHIP_SD_CLOCK_KHZ 50000u
#define CHIP_L2_CACHE 0xf8f02000u

void chip_barrier(void);
void l1_clean_line(const void *line);
void l1_invalidate_line(const void *line);
void l1_flush_set_and_way(uint32_t which);

#endif
