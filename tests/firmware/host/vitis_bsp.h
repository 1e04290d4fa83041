// Stands in for the headers of AMD's standalone BSP that example/port_vitis.c includes, with their names.
#ifndef BSP_H
#define BSP_H

#include "host.h"

typedef intptr_t INTPTR;
typedef uint64_t XTime;

#define COUNTS_PER_SECOND 333333343
#define Xil_In32(address) host_overlay_read((uint32_t)(address) - CHIP_OVERLAY)
#define Xil_Out32(address, value) \
    ((address) >> 12 == CHIP_OVERLAY >> 12 ? host_overlay_write((address) & 0xfff, value) : (void)0)
#define Xil_DCacheFlushRange(address, bytes) ((void)(address), (void)(bytes))
#define Xil_DCacheInvalidateRange Xil_DCacheFlushRange
#define XTime_GetTime(now) (*(now) = host_now_us * COUNTS_PER_SECOND / 1000000)
#define usleep(microseconds) (host_now_us += (microseconds))

#endif
