// The SD card, through the SD Host Controller of both chips: four bits wide at 25 MHz, by ADMA2.
//
// Every access is 32 bits wide, so some of these names stand for several of the specification's registers.
#include "board.h"

enum {
    BLOCK_SIZE_AND_COUNT = 0x04,
    ARGUMENT = 0x08,
    MODE_AND_COMMAND = 0x0c,
    RESPONSE = 0x10,
    PRESENT_STATE = 0x24,
    HOST_AND_POWER = 0x28,
    CLOCK_AND_RESET = 0x2c,
    EVENTS = 0x30,
    EVENTS_ENABLED = 0x34,
    DESCRIPTOR_ADDRESS = 0x58,
};
enum { COMMAND_BUSY = 1 << 0, DATA_BUSY = 1 << 1 };
enum { COMMAND_DONE = 1 << 0, TRANSFER_DONE = 1 << 1, FAILED = 1 << 15 };
enum { CLOCK_ON = 1 << 0, CLOCK_STABLE = 1 << 1, CARD_CLOCK_ON = 1 << 2, LONGEST_DATA_TIMEOUT = 0xe << 16 };
enum { RESET_ALL = 1 << 24, RESET_LINES = 3 << 25 };
// The card-detect pin is overridden, since boards wire it in different ways: a card that answers is there.
enum { FOUR_BITS = 1 << 1, USE_ADMA2 = 2 << 3, CARD_IS_PRESENT = 3 << 6, VOLTS_3_3 = 7 << 9, POWER_ON = 1 << 8 };

enum { DMA = 1 << 0, COUNTED = 1 << 1, AUTO_STOP = 1 << 2, READS = 1 << 4, MULTIPLE = 1 << 5, DATA = 1 << 21 };
enum { R1 = 0x1a << 16, R1_BUSY = 0x1b << 16, R2 = 0x09 << 16, R3 = 0x02 << 16 };
enum {
    GO_IDLE = 0,
    SEND_CID = 2 << 24 | R2,
    SEND_ADDRESS = 3 << 24 | R1,
    SET_BUS_WIDTH = 6 << 24 | R1,  // after APPLICATION
    SELECT = 7 << 24 | R1_BUSY,
    SEND_CONDITIONS = 8 << 24 | R1,
    STOP = 12 << 24 | R1_BUSY,
    SEND_STATUS = 13 << 24 | R1,
    SET_BLOCK_LENGTH = 16 << 24 | R1,
    READ_ONE = 17 << 24 | R1 | DATA | DMA | COUNTED | READS,
    READ_MANY = 18 << 24 | R1 | DATA | DMA | COUNTED | READS | MULTIPLE | AUTO_STOP,
    WRITE_ONE = 24 << 24 | R1 | DATA | DMA | COUNTED,
    WRITE_MANY = 25 << 24 | R1 | DATA | DMA | COUNTED | MULTIPLE | AUTO_STOP,
    START_UP = 41 << 24 | R3,  // after APPLICATION
    APPLICATION = 55 << 24 | R1,
};

#define CONDITIONS_3_3_VOLTS 0x1aau
#define VOLTAGE_WINDOW 0x00ff8000u
#define HIGH_CAPACITY (1u << 30)
#define STARTED (1u << 31)
#define CARD_ERRORS 0x7d380000u  // without OUT_OF_RANGE, which a good read up to the last sector may set
#define CARD_STATE 0x1f00u
#define READY_TO_TRANSFER 0x0900u

#define IDENTIFICATION_KHZ 400u
#define TRANSFER_KHZ 25000u
#define POWER_UP_US 10000
#define COMMAND_TIMEOUT_US 100000
#define CARD_TIMEOUT_US 3000000
#define ATTEMPTS 3

typedef struct {
    uint16_t flags, bytes;
    uint32_t address;
} descriptor;

enum { VALID = 1, LAST = 2, MOVE_DATA = 2 << 4 };

#define DESCRIPTOR_BYTES 32768u
#define MOST_SECTORS (uint32_t)(DISK_WORK_BYTES / sizeof(descriptor) * DESCRIPTOR_BYTES / SECTOR_BYTES)

static descriptor *descriptors;
static uint32_t card_address;
static bool counts_sectors;  // cards up to 2 GiB count bytes

static uint32_t get(uint32_t offset) {
    return qc_port_read(CHIP_SD + offset);
}

static void set(uint32_t offset, uint32_t value) {
    qc_port_write(CHIP_SD + offset, value);
}

// Waits until some bit of `mask` is set, or until none is.
static bool wait_for(uint32_t offset, uint32_t mask, bool some, uint32_t timeout_us) {
    uint64_t end = qc_port_microseconds() + timeout_us;
    for (;;) {
        bool overdue = qc_port_microseconds() > end;
        if (((get(offset) & mask) != 0) == some)
            return true;
        if (overdue)
            return false;
    }
}

static bool happens(uint32_t event, uint32_t timeout_us) {
    return wait_for(EVENTS, event | FAILED, true, timeout_us) && !(get(EVENTS) & FAILED);
}

static bool reset(uint32_t parts) {
    set(CLOCK_AND_RESET, get(CLOCK_AND_RESET) | parts);
    return wait_for(CLOCK_AND_RESET, parts, false, COMMAND_TIMEOUT_US);
}

// The end of a busy response is not reliably signalled, so callers ask the card with becomes_ready.
static bool command(uint32_t code, uint32_t argument) {
    bool good = wait_for(PRESENT_STATE, COMMAND_BUSY | (code & DATA ? DATA_BUSY : 0), false, CARD_TIMEOUT_US);
    if (good) {
        set(EVENTS, UINT32_MAX);
        set(ARGUMENT, argument);
        set(MODE_AND_COMMAND, code);
        good = happens(COMMAND_DONE, COMMAND_TIMEOUT_US);
    }
    if (good && code & DATA)
        good = !(get(RESPONSE) & CARD_ERRORS) && happens(TRANSFER_DONE, CARD_TIMEOUT_US);
    if (!good)
        reset(RESET_LINES);
    return good;
}

static bool application_command(uint32_t code, uint32_t argument) {
    return command(APPLICATION, card_address) && command(code, argument);
}

static bool becomes_ready(void) {
    uint64_t end = qc_port_microseconds() + CARD_TIMEOUT_US;
    while (command(SEND_STATUS, card_address) && !(get(RESPONSE) & CARD_ERRORS) && qc_port_microseconds() < end)
        if ((get(RESPONSE) & CARD_STATE) == READY_TO_TRANSFER)
            return true;
    return false;
}

// Powers of two are the divisors that both versions of the controller have.
static bool set_clock(uint32_t most_khz) {
    uint32_t half_divisor = 1;
    while (CHIP_SD_CLOCK_KHZ / (2 * half_divisor) > most_khz)
        half_divisor *= 2;
    uint32_t clock = LONGEST_DATA_TIMEOUT | (half_divisor & 0xff) << 8 | half_divisor >> 8 << 6 | CLOCK_ON;
    set(CLOCK_AND_RESET, 0);
    set(CLOCK_AND_RESET, clock);
    if (!wait_for(CLOCK_AND_RESET, CLOCK_STABLE, true, COMMAND_TIMEOUT_US))
        return false;
    set(CLOCK_AND_RESET, clock | CARD_CLOCK_ON);
    qc_sleep(POWER_UP_US);
    return true;
}

static bool start_card(void) {
    card_address = 0;
    if (!command(GO_IDLE, 0))
        return false;
    qc_sleep(POWER_UP_US);
    bool modern = command(SEND_CONDITIONS, CONDITIONS_3_3_VOLTS);  // a card of version 1 stays silent
    uint64_t end = qc_port_microseconds() + CARD_TIMEOUT_US;
    while (application_command(START_UP, VOLTAGE_WINDOW | (modern ? HIGH_CAPACITY : 0))) {
        counts_sectors = get(RESPONSE) & HIGH_CAPACITY;
        if (get(RESPONSE) & STARTED)
            return true;
        if (qc_port_microseconds() > end)
            break;
        qc_sleep(POWER_UP_US);
    }
    return false;
}

static bool select_card(void) {
    if (!command(SEND_CID, 0) || !command(SEND_ADDRESS, 0))
        return false;
    card_address = get(RESPONSE) & 0xffff0000u;
    if (!command(SELECT, card_address) || !becomes_ready() || !application_command(SET_BUS_WIDTH, 2))
        return false;
    change_bits(CHIP_SD + HOST_AND_POWER, 0, FOUR_BITS);
    return command(SET_BLOCK_LENGTH, SECTOR_BYTES) && set_clock(TRANSFER_KHZ);
}

qc_status disk_open(void *work) {
    descriptors = work;
    bool alive = reset(RESET_ALL);
    set(HOST_AND_POWER, USE_ADMA2 | CARD_IS_PRESENT | VOLTS_3_3);
    qc_sleep(POWER_UP_US);
    set(HOST_AND_POWER, USE_ADMA2 | CARD_IS_PRESENT | VOLTS_3_3 | POWER_ON);
    set(EVENTS_ENABLED, 0x03ff0000u | COMMAND_DONE | TRANSFER_DONE);
    if (!alive || !set_clock(IDENTIFICATION_KHZ))
        return qc_fail(QC_IO, "the SD controller is not running: use the FSBL made for this board");
    if (!start_card())
        return qc_fail(QC_IO, "no SD card answers: insert one, formatted as FAT32, and reset the board");
    if (!select_card())
        return qc_fail(QC_IO, "the SD card does not start: try another card");
    return QC_OK;
}

static bool move(bool reads, uint32_t sector, uint32_t sectors, uint32_t address) {
    if (!counts_sectors && sector > UINT32_MAX / SECTOR_BYTES - sectors)
        return false;
    descriptor *next = descriptors;
    for (uint32_t left = sectors * SECTOR_BYTES; left; next++) {
        uint32_t bytes = QC_MIN(left, DESCRIPTOR_BYTES);
        left -= bytes;
        *next = (descriptor){(uint16_t)(VALID | MOVE_DATA | (left ? 0 : LAST)), (uint16_t)bytes, address};
        address += bytes;
    }
    qc_port_clean(descriptors, (size_t)(next - descriptors) * sizeof *next);
    uint32_t code = reads ? (sectors > 1 ? READ_MANY : READ_ONE) : (sectors > 1 ? WRITE_MANY : WRITE_ONE);
    for (unsigned attempt = 0; attempt < ATTEMPTS; attempt++) {
        set(DESCRIPTOR_ADDRESS, qc_port_bus_address(descriptors));
        set(BLOCK_SIZE_AND_COUNT, sectors << 16 | SECTOR_BYTES);
        if (command(code, counts_sectors ? sector : sector * SECTOR_BYTES) && (reads || becomes_ready()))
            return true;
        command(STOP, 0);
        becomes_ready();
    }
    return false;
}

static qc_status transfer(bool reads, uint32_t sector, uint32_t sectors, const void *buffer) {
    qc_port_clean(buffer, (size_t)sectors * SECTOR_BYTES);
    for (uint32_t done = 0; done < sectors; done += MOST_SECTORS) {
        uint32_t address = qc_port_bus_address(buffer) + done * SECTOR_BYTES;
        if (!move(reads, sector + done, QC_MIN(sectors - done, MOST_SECTORS), address))
            return qc_fail(QC_IO, "the card cannot be %s at sector %u: check it on a computer, or try another",
                           reads ? "read" : "written", sector + done);
    }
    return QC_OK;
}

qc_status disk_read(uint32_t sector, uint32_t sectors, void *buffer) {
    qc_status status = transfer(true, sector, sectors, buffer);
    qc_port_invalidate(buffer, (size_t)sectors * SECTOR_BYTES);
    return status;
}

qc_status disk_write(uint32_t sector, uint32_t sectors, const void *buffer) {
    return transfer(false, sector, sectors, buffer);
}
