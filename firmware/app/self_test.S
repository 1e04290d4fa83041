// The build compiles the self-test for the board's target, and puts its two files on the include path.
.macro embed name, file
    .global \name, \name\()_end
\name:
    .incbin "\file"
\name\()_end:
.endm

    .section .rodata
    embed self_test_program, self_test.qcp
    embed self_test_weights, self_test.qcw

    .section .note.GNU-stack, "", %progbits
