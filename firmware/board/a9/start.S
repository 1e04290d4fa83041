// Entered from the FSBL in a privileged mode, with the MMU and the L1 caches off.
    .syntax unified
    .arm

#define MODE_IRQ 0x12
#define MODE_SUPERVISOR 0x13

    .section .entry, "ax"
    .global _start
    .type _start, %function
_start:
    b       reset
    b       undefined_instruction
    b       undefined_instruction
    b       prefetch_abort
    b       data_abort
    b       undefined_instruction
    b       interrupt
    b       undefined_instruction

reset:
    cpsid   if, #MODE_IRQ
    ldr     sp, =interrupt_stack_top
    cps     #MODE_SUPERVISOR
    ldr     sp, =stack_top
    ldr     r0, =_start
    mcr     p15, 0, r0, c12, c0, 0      // VBAR

    mov     r0, #0xf << 20              // VFP and NEON, before any C
    mcr     p15, 0, r0, c1, c0, 2
    isb
    mov     r0, #1 << 30
    vmsr    fpexc, r0
    mov     r0, #0                      // round to nearest, and keep subnormals
    vmsr    fpscr, r0

    ldr     r1, =bss_start
    ldr     r2, =bss_end
1:  str     r0, [r1], #4
    cmp     r1, r2
    blo     1b

    bl      chip_start_memory
    b       board_run

interrupt:
    sub     lr, lr, #4
    push    {r0-r3, r12, lr}
    vmrs    r0, fpscr
    push    {r0, r1}
    vpush   {d0-d7}
    vpush   {d16-d31}
    bl      interrupts_dispatch
    vpop    {d16-d31}
    vpop    {d0-d7}
    pop     {r0, r1}
    vmsr    fpscr, r0
    ldm     sp!, {r0-r3, r12, pc}^

undefined_instruction:
    adr     r0, 1f
    b       exception
1:  .asciz  "undefined instruction"
    .balign 4
prefetch_abort:
    adr     r0, 1f
    b       exception
1:  .asciz  "prefetch abort"
    .balign 4
data_abort:
    adr     r0, 1f
    b       exception
1:  .asciz  "data abort"
    .balign 4
exception:
    mov     r1, lr
    mrc     p15, 0, r2, c6, c0, 0       // DFAR
    ldr     sp, =stack_top
    b       board_exception
