// A lane's one extra multiplier: an interpolated table, a negative slope, or a product with the operand.
//
// It takes a channel a cycle. A name's suffix is the cycle in which it holds.
`default_nettype none
`include "qc_isa.vh"

module qc_finish (
    input  wire        clk,
    input  wire [1:0]  mode,

    input  wire        table_slot,
    input  wire        table_write,
    input  wire [9:0]  table_address,
    input  wire [31:0] table_data,

    input  wire [15:0] value_2,
    input  wire [15:0] operand_2,
    input  wire [15:0] slope_4,
    input  wire [4:0]  shift_7,
    input  wire [7:0]  offset_10,
    output reg  [15:0] result_12
);
    (* ram_style = "block", no_rw_check *) reg [31:0] segments [0:1023];   // {rise, knot}

    reg        [31:0] segment_3, segment_4;
    reg        [15:0] value_3, value_4, operand_3, operand_4, knot_5;
    reg signed [15:0] left_5, right_5;
    reg signed [31:0] product_6, base_6, total_7;
    wire       [16:0] rounded_10;
    reg        [17:0] moved_11;

    qc_shift_round #(.IN_BITS(32), .OUT_BITS(17)) round (
        .clk(clk), .value(total_7), .shift({1'b0, shift_7}), .result(rounded_10)
    );

    always @(posedge clk) begin
        if (table_write) segments[table_address] <= table_data;
        segment_3 <= segments[{table_slot, !value_2[15], value_2[14:7]}];
    end

    always @(posedge clk) begin
        {value_3, operand_3}            <= {value_2, operand_2};
        {value_4, operand_4, segment_4} <= {value_3, operand_3, segment_3};

        case (mode)
            `QC_FINISH_MODE_TABLE: {left_5, knot_5, right_5} <= {segment_4, 9'd0, value_4[6:0]};
            `QC_FINISH_MODE_SLOPE: {left_5, knot_5, right_5} <= {value_4, 16'd0, value_4[15] ? slope_4 : 16'd4096};
            default:               {left_5, knot_5, right_5} <= {value_4, 16'd0, operand_4};
        endcase

        product_6 <= left_5 * right_5;
        base_6    <= {{9{knot_5[15]}}, knot_5, 7'd0};
        total_7   <= product_6 + base_6;

        moved_11  <= {rounded_10[16], rounded_10} + {{10{offset_10[7]}}, offset_10};
        result_12 <= moved_11[17:15] == {3{moved_11[17]}} ? moved_11[15:0] : {moved_11[17], {15{!moved_11[17]}}};
    end
endmodule

`default_nettype wire
