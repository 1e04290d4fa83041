// An SD Host Controller with ADMA2, and a high-capacity card that is the file $CARD.
#include <stdio.h>
#include <stdlib.h>

#include "host.h"

enum { ARGUMENT = 0x08, COMMAND = 0x0c, RESPONSE = 0x10, CLOCK = 0x2c, EVENTS = 0x30, DESCRIPTORS = 0x58 };
enum { COMMAND_DONE = 1, TRANSFER_DONE = 2, TIMED_OUT = 1 << 15 | 1 << 16, DATA_ERROR = 1 << 15 | 1 << 21 };

#define SECTOR_US 50  // 10 MB/s

static uint32_t registers[64], transfers, sectors_written;
static FILE *card;

static bool move_sector(bool writes, uint32_t address) {
    host_require_clean(address, SECTOR_BYTES, "the card's DMA met the CPU's changes in the caches");
    host_now_us += SECTOR_US;
    if (writes && sectors_written++ == host_setting("POWER_CUT_SECTORS", UINT64_MAX))
        exit(0);
    return writes ? fwrite(host_dma(address), SECTOR_BYTES, 1, card) : fread(host_dma(address), SECTOR_BYTES, 1, card);
}

static uint32_t transfer(bool writes) {
    transfers++;
    if (transfers % host_setting("FAILS_EVERY", UINT64_MAX) == 0 || (writes && host_setting("READ_ONLY", 0)))
        return DATA_ERROR;
    if (transfers >= host_setting("SILENT_FROM", UINT64_MAX))
        return 0;
    fseek(card, (long)registers[ARGUMENT / 4] * SECTOR_BYTES, SEEK_SET);
    for (uint32_t next = registers[DESCRIPTORS / 4];; next += 8) {
        host_require_clean(next, 8, "a DMA descriptor was still in the caches");
        const uint32_t *descriptor = (const uint32_t *)host_dma(next);
        for (uint32_t done = 0; done < descriptor[0] >> 16; done += SECTOR_BYTES)
            if (!move_sector(writes, descriptor[1] + done))
                return DATA_ERROR;
        if (descriptor[0] & 2)
            return TRANSFER_DONE;
    }
}

static uint32_t command(uint32_t index) {
    if (!card && getenv("CARD"))
        card = fopen(getenv("CARD"), "r+b");
    if (!card)
        return index ? TIMED_OUT : COMMAND_DONE;
    registers[RESPONSE / 4] = index == 41 ? 0xc0ff8000 : 0x900;  // started, or ready for data
    bool moves_data = index == 17 || index == 18 || index == 24 || index == 25;
    return COMMAND_DONE | (moves_data ? transfer(index >= 24) : 0);
}

uint32_t host_card_read(uint32_t offset) {
    if (offset == EVENTS && registers[EVENTS / 4] == COMMAND_DONE && registers[COMMAND / 4] >> 21 & 1)
        host_now_us += 10000;  // spares the test millions of polls of a silent card
    return offset == CLOCK ? (registers[CLOCK / 4] & 0xffffff) | 2 : registers[offset / 4];
}

void host_card_write(uint32_t offset, uint32_t value) {
    host_require_barriers();
    registers[offset / 4] = offset == EVENTS ? registers[EVENTS / 4] & ~value : value;
    if (offset == COMMAND)
        registers[EVENTS / 4] |= command(value >> 24);
}
