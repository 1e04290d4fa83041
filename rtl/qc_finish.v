// A lane's one extra multiplier: an interpolated table, a negative slope, or a product with the operand.
//
// It takes two channels a cycle, each through one port of the table. A table is written only in cycles in
// which it is not read. A name's suffix is the cycle in which it holds.
`default_nettype none
`include "qc_isa.vh"

module qc_finish (
    input  wire        clk,
    input  wire        clk2x,
    input  wire        toggle,
    input  wire [1:0]  mode,

    input  wire        table_slot,
    input  wire        table_write,
    input  wire [9:0]  table_address,
    input  wire [31:0] table_data,

    input  wire [31:0] values_2,
    input  wire [31:0] operands_2,
    input  wire [31:0] slopes_4,
    input  wire [9:0]  shifts_8,
    input  wire [15:0] offsets_11,
    output reg  [31:0] results_13
);
    (* ram_style = "block", no_rw_check *) reg [31:0] segments [0:1023];   // {rise, knot}

    reg  [31:0] first_3, second_3, values_3, values_4, operands_3, operands_4, lefts_5, rights_5, knots_5;
    reg  [63:0] segments_4, totals_8;
    wire [63:0] totals_7;

    wire [9:0] second_address = table_write ? table_address : {table_slot, !values_2[31], values_2[30:23]};

    always @(posedge clk) first_3 <= segments[{table_slot, !values_2[15], values_2[14:7]}];

    always @(posedge clk) begin
        if (table_write) segments[second_address] <= table_data;
        else second_3 <= segments[second_address];
    end

    always @(posedge clk) begin
        {values_4, operands_4} <= {values_3, operands_3};
        {values_3, operands_3} <= {values_2, operands_2};
        segments_4 <= {second_3, first_3};
        totals_8   <= totals_7;
    end

    qc_twin_multiply multiply (
        .clk2x(clk2x), .toggle(toggle), .lefts(lefts_5), .rights(rights_5),
        .bases({knots_5[31:16], 7'd0, knots_5[15:0], 7'd0}), .totals(totals_7)
    );

    genvar n;
    generate
        for (n = 0; n < 2; n = n + 1) begin : channel
            wire [15:0] value_4   = values_4[16*n +: 16];
            wire [7:0]  offset_11 = offsets_11[8*n +: 8];
            wire [16:0] rounded_11;
            reg  [17:0] moved_12;

            qc_shift_round #(.IN_BITS(32), .OUT_BITS(17)) round (
                .clk(clk), .value(totals_8[32*n +: 32]), .shift({1'b0, shifts_8[5*n +: 5]}), .result(rounded_11)
            );

            always @(posedge clk) begin
                if (mode == `QC_FINISH_MODE_TABLE) begin
                    {lefts_5[16*n +: 16], knots_5[16*n +: 16]} <= segments_4[32*n +: 32];
                    rights_5[16*n +: 16] <= {9'd0, value_4[6:0]};
                end else begin
                    {lefts_5[16*n +: 16], knots_5[16*n +: 16]} <= {value_4, 16'd0};
                    rights_5[16*n +: 16] <= mode == `QC_FINISH_MODE_PRODUCT ? operands_4[16*n +: 16]
                                          : value_4[15] ? slopes_4[16*n +: 16] : 16'd4096;
                end

                moved_12 <= {rounded_11[16], rounded_11} + {{10{offset_11[7]}}, offset_11};
                results_13[16*n +: 16] <= moved_12[17:15] == {3{moved_12[17]}} ? moved_12[15:0]
                                                                               : {moved_12[17], {15{!moved_12[17]}}};
            end
        end
    endgenerate
endmodule

`default_nettype wire
