// Takes the sums of four channels, one a cycle, to 16-bit results: passes, bias, operand, shift and pooling.
//
// A name's suffix is the cycle in which it holds, counted from the one in which `sum_0` does.
`default_nettype none

module qc_requantize (
    input  wire        clk,

    input  wire [31:0] sum_0,
    input  wire [1:0]  quad_0,
    input  wire        first_pass_0,
    input  wire        shifts_0,
    input  wire        adds_operand,
    input  wire [15:0] operand_0,
    input  wire [4:0]  operand_shift_0,
    input  wire [47:0] bias_1,
    input  wire        keep_total_2,
    input  wire [1:0]  quad_2,
    input  wire [5:0]  shift_3,
    input  wire [1:0]  quad_5,
    input  wire        first_pool_5,
    input  wire        keep_best_7,
    input  wire [1:0]  quad_7,

    output reg  [15:0] best_7
);
    (* ram_style = "distributed" *) reg [47:0] totals [0:3];   // of the passes so far
    (* ram_style = "distributed" *) reg [15:0] bests [0:3];    // of the pool so far

    reg  [31:0] sum_1;
    reg  [47:0] earlier_1, operand_1, total_2, addend_2, biased_3;
    reg  [15:0] rival_6;
    wire [15:0] value_6;

    wire [47:0] earlier_0 = totals[quad_0];

    qc_shift_round round (.clk(clk), .value(biased_3), .shift(shift_3), .result(value_6));

    always @(posedge clk) begin
        sum_1     <= sum_0;
        earlier_1 <= first_pass_0 ? 48'd0 : shifts_0 ? earlier_0 << 8 : earlier_0;
        operand_1 <= adds_operand ? {{32{operand_0[15]}}, operand_0} << operand_shift_0 : 48'd0;

        total_2  <= earlier_1 + {{16{sum_1[31]}}, sum_1};
        addend_2 <= operand_1 + bias_1;

        biased_3 <= total_2 + addend_2;
        if (keep_total_2) totals[quad_2] <= total_2;

        rival_6 <= first_pool_5 ? 16'h8000 : bests[quad_5];
        best_7  <= $signed(value_6) > $signed(rival_6) ? value_6 : rival_6;
        if (keep_best_7) bests[quad_7] <= best_7;
    end
endmodule

`default_nettype wire
