// What a lane does after the sum, four channels a cycle. Operands wait here for their group, and results
// for their turn at the banks, each in the group's slot.
`default_nettype none
`include "qc_isa.vh"
`include "qc_post.vh"

module qc_post (
    input  wire         clk,
    input  wire         clk2x,
    input  wire         toggle,

    input  wire         adds_operand,
    input  wire [1:0]   operand_type,
    input  wire [1:0]   finish_mode,
    input  wire         table_slot,
    input  wire         table_write,
    input  wire [9:0]   table_address,
    input  wire [31:0]  table_data,

    input  wire [127:0] operand_word,
    input  wire [127:0] sums_0,
    `QC_POST_PORTS(input),

    input  wire [4:0]   result_read_slot,
    input  wire         result_read_high,
    output reg  [127:0] result_word         // a cycle later
);
    (* ram_style = "distributed" *) reg [127:0] operand_lows [0:31];
    (* ram_style = "distributed" *) reg [127:0] operand_highs [0:31];
    (* ram_style = "distributed" *) reg [63:0]  unfinished [0:3];

    reg  [63:0] operands, quad_f1;
    reg  [31:0] values_f2, operands_f2;
    wire [63:0] bests_7, clamped;
    wire [31:0] finished_f13;

    wire [127:0] lows  = operand_lows[operand_read[6:2]];
    wire [127:0] highs = operand_highs[operand_read[6:2]];
    wire [31:0]  low   = lows[32*operand_read[1:0] +: 32];
    wire [31:0]  high  = highs[32*operand_read[1:0] +: 32];

    always @(posedge clk) begin
        if (operand_write[0]) operand_lows[operand_write_slot] <= operand_word;
        if (operand_write[1]) operand_highs[operand_write_slot] <= operand_word;

        if (emit_7) unfinished[quad_7] <= bests_7;
        quad_f1     <= unfinished[quad_f0];
        values_f2   <= quad_f1[32*pair_f1 +: 32];
        operands_f2 <= operands[32*pair_f1 +: 32];
    end

    qc_finish finish (
        .clk(clk), .clk2x(clk2x), .toggle(toggle), .mode(finish_mode), .table_slot(table_slot),
        .table_write(table_write), .table_address(table_address), .table_data(table_data),
        .values_2(values_f2), .operands_2(operands_f2), .slopes_4(slopes_f4), .shifts_8(shifts_f8),
        .offsets_11(offsets_f11), .results_13(finished_f13)
    );

    genvar n;
    generate
        for (n = 0; n < 4; n = n + 1) begin : channel
            reg signed [15:0] unclamped, result;

            wire signed [15:0] least = clamp_bounds[32*n +: 16];
            wire signed [15:0] most  = clamp_bounds[32*n+16 +: 16];
            wire        [7:0]  top   = operand_type == `QC_ELEMENT_INT16 ? high[8*n +: 8]
                                     : {8{operand_type == `QC_ELEMENT_INT8 && low[8*n+7]}};

            qc_requantize requantize (
                .clk(clk), .sum_0(sums_0[32*n +: 32]), .quad_0(quad_0),
                .first_pass_0(first_pass_0), .shifts_0(shifts_0), .adds_operand(adds_operand),
                .operand_0(operands[16*n +: 16]), .operand_shift_0(operand_shifts_0[5*n +: 5]),
                .bias_1(biases_1[48*n +: 48]), .keep_total_2(keep_total_2), .quad_2(quad_2),
                .shift_3(shifts_3[6*n +: 6]), .quad_5(quad_5), .first_pool_5(first_pool_5),
                .keep_best_7(keep_best_7), .quad_7(quad_7), .best_7(bests_7[16*n +: 16])
            );

            always @(posedge clk) begin
                operands[16*n +: 16] <= {top, low[8*n +: 8]};
                if (clamp_take[n/2])
                    unclamped <= finish_mode == `QC_FINISH_MODE_NONE ? bests_7[16*n +: 16] : finished_f13[n%2*16 +: 16];
                result <= unclamped > most ? most : unclamped < least ? least : unclamped;
            end

            assign {clamped[32+8*n +: 8], clamped[8*n +: 8]} = result;
        end

        for (n = 0; n < 4; n = n + 1) begin : quad
            (* ram_style = "distributed" *) reg [63:0] results [0:31];   // {high bytes, low bytes}

            wire [63:0] planes = results[result_read_slot];

            always @(posedge clk) begin
                if (quad_write[n]) results[quad_write_slot] <= clamped;
                result_word[32*n +: 32] <= result_read_high ? planes[63:32] : planes[31:0];
            end
        end
    endgenerate
endmodule

`default_nettype wire
