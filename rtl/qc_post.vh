// The signals with which qc_post_control drives every lane's qc_post, declared once for the modules
// that they pass through. A suffix is the cycle in which a signal holds: `_n` counts from when a quad (four
// channels) leaves the accumulators, and `_fn` from when a pair of channels is sent to the finish.
`ifndef QC_POST_VH
`define QC_POST_VH

`define QC_POST_PORTS(direction) \
    direction wire [1:0]   operand_write,      /* {high plane, low plane}, with the lane's activations */ \
    direction wire [4:0]   operand_write_slot, \
    direction wire [6:0]   operand_read,       /* {slot, quad}, a cycle before it is used */ \
    direction wire [1:0]   quad_0, \
    direction wire         first_pass_0, \
    direction wire         shifts_0, \
    direction wire [19:0]  operand_shifts_0, \
    direction wire [191:0] biases_1, \
    direction wire         keep_total_2, \
    direction wire [1:0]   quad_2, \
    direction wire [23:0]  shifts_3, \
    direction wire [1:0]   quad_5, \
    direction wire         first_pool_5, \
    direction wire         keep_best_7, \
    direction wire [1:0]   quad_7, \
    direction wire         emit_7, \
    direction wire [1:0]   quad_f0, \
    direction wire         pair_f1, \
    direction wire [31:0]  slopes_f4, \
    direction wire [9:0]   shifts_f8, \
    direction wire [15:0]  offsets_f11, \
    direction wire [1:0]   clamp_take,         /* by pair of the quad */ \
    direction wire [127:0] clamp_bounds,       /* {high, low} by channel, a cycle later */ \
    direction wire [3:0]   quad_write,         /* by quad, a cycle after that */ \
    direction wire [4:0]   quad_write_slot

`define QC_POST_WIRES \
    wire [1:0]   operand_write, clamp_take, quad_0, quad_2, quad_5, quad_7, quad_f0; \
    wire         first_pass_0, shifts_0, keep_total_2, first_pool_5, keep_best_7, emit_7, pair_f1; \
    wire [4:0]   operand_write_slot, quad_write_slot; \
    wire [9:0]   shifts_f8; \
    wire [6:0]   operand_read; \
    wire [19:0]  operand_shifts_0; \
    wire [191:0] biases_1; \
    wire [23:0]  shifts_3; \
    wire [31:0]  slopes_f4; \
    wire [15:0]  offsets_f11; \
    wire [3:0]   quad_write; \
    wire [127:0] clamp_bounds;

`define QC_POST_CONNECTIONS \
    .operand_write(operand_write), .operand_write_slot(operand_write_slot), .operand_read(operand_read), \
    .quad_0(quad_0), .first_pass_0(first_pass_0), .shifts_0(shifts_0), .operand_shifts_0(operand_shifts_0), \
    .biases_1(biases_1), .keep_total_2(keep_total_2), .quad_2(quad_2), .shifts_3(shifts_3), \
    .quad_5(quad_5), .first_pool_5(first_pool_5), .keep_best_7(keep_best_7), .quad_7(quad_7), .emit_7(emit_7), \
    .quad_f0(quad_f0), .pair_f1(pair_f1), .slopes_f4(slopes_f4), .shifts_f8(shifts_f8), \
    .offsets_f11(offsets_f11), .clamp_take(clamp_take), .clamp_bounds(clamp_bounds), \
    .quad_write(quad_write), .quad_write_slot(quad_write_slot)

`endif
