// The record that travels down the compute engine with each step.
`ifndef QC_STEP_VH
`define QC_STEP_VH

// What the step is: at most one of these is set.
`define QC_STEP_PARAMETERS 0
`define QC_STEP_OPERAND    1
`define QC_STEP_MULTIPLY   2
// Set only on a multiplying step.
`define QC_STEP_PASS_END   3
`define QC_STEP_GROUP_END  4
`define QC_STEP_BLOCK_END  5
// The step is the last to read its weight row.
`define QC_STEP_FREES_ROW  6
// The bits above are zero in a gap between steps; the rest then mean nothing.
`define QC_STEP_ACTIONS    6:0

`define QC_STEP_HIGH_PLANE 7
`define QC_STEP_UNSIGNED   8
`define QC_STEP_FIRST_PASS 9
`define QC_STEP_LAST_PASS  10
`define QC_STEP_SHIFTS     11
`define QC_STEP_FIRST_POOL 12
// The row's 16-byte word that the step reads. Parameters take four words at a time.
`define QC_STEP_WORD       16:13
`define QC_STEP_ROW        29:17

`define QC_STEP_BITS       30

`endif
