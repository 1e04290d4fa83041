// One output pixel's arithmetic: padding, the array, sixteen accumulators and what follows them.
`default_nettype none
`include "qc_post.vh"

module qc_lane #(
    parameter POOLS_FIRST = 0
) (
    input  wire          clk,
    input  wire          clk2x,
    input  wire          toggle,

    input  wire [127:0]  word,
    input  wire          padding,
    input  wire [7:0]    pad_byte,
    input  wire          recentre,
    input  wire          keep_any,      // low after the first place of a pool that comes before the array
    input  wire          keep_larger,
    input  wire [1023:0] weights,

    // Eight cycles after `word`.
    input  wire          accumulate,
    input  wire          hand_over,     // the pass ends with this step
    input  wire          empty,         // so does this, or a reset

    input  wire          adds_operand,
    input  wire [1:0]    operand_type,
    input  wire [1:0]    finish_mode,
    input  wire          table_slot,
    input  wire          table_write,
    input  wire [9:0]    table_address,
    input  wire [31:0]   table_data,
    `QC_POST_PORTS(input),

    input  wire [4:0]    result_read_slot,
    input  wire          result_read_high,
    output wire [127:0]  result_word
);
    reg  [127:0] activations;
    wire [543:0] lower_sums, upper_sums;
    wire [31:0]  passes [0:15];

    wire [127:0] offered = (padding ? {16{pad_byte}} : word) ^ {16{recentre, 7'd0}};

    function keeps(input signed [7:0] fresh, input signed [7:0] held);
        keeps = POOLS_FIRST == 0 || keep_any || (keep_larger && fresh > held);
    endfunction

    integer i;
    always @(posedge clk) begin
        for (i = 0; i < 128; i = i + 8)
            if (keeps(offered[i +: 8], activations[i +: 8])) activations[i +: 8] <= offered[i +: 8];
    end

    qc_array array (
        .clk2x(clk2x), .activations(activations), .weights(weights),
        .lower_sums(lower_sums), .upper_sums(upper_sums)
    );

    genvar o, q;
    generate
        for (o = 0; o < 16; o = o + 1) begin : output_channel
            // Odd channels are signed high fields. Even ones are low fields, made unsigned by an offset of
            // 2**16: four of those offsets invert the top bit of `step_sum`.
            localparam [0:0] SIGNED = o % 2 == 1;

            for (q = 0; q < 4; q = q + 1) begin : quarter
                localparam AT = 34 * (o % 8 / 2 * 4 + q) + o % 2 * 17;

                reg  [16:0] field;
                wire [17:0] sum = {SIGNED && field[16], field};

                always @(posedge clk) field <= o < 8 ? lower_sums[AT +: 17] : upper_sums[AT +: 17];
            end

            reg [17:0] first_half, second_half;
            reg [18:0] step_sum;
            reg [31:0] running, pass;

            wire [31:0] next = running + {{14{step_sum[18] == SIGNED}}, step_sum[17:0]};

            always @(posedge clk) begin
                if (hand_over) pass <= next;
                if (empty) running <= 32'd0;
                else if (accumulate) running <= next;
                step_sum    <= {SIGNED && first_half[17], first_half} + {SIGNED && second_half[17], second_half};
                first_half  <= quarter[0].sum + quarter[1].sum;
                second_half <= quarter[2].sum + quarter[3].sum;
            end

            assign passes[o] = pass;
        end
    endgenerate

    qc_post post (
        .clk(clk), .clk2x(clk2x), .toggle(toggle),
        .adds_operand(adds_operand), .operand_type(operand_type), .finish_mode(finish_mode),
        .table_slot(table_slot), .table_write(table_write), .table_address(table_address),
        .table_data(table_data), .operand_word(activations),
        .sums_0({passes[{quad_0, 2'd3}], passes[{quad_0, 2'd2}], passes[{quad_0, 2'd1}], passes[{quad_0, 2'd0}]}),
        `QC_POST_CONNECTIONS,
        .result_read_slot(result_read_slot), .result_read_high(result_read_high), .result_word(result_word)
    );
endmodule

`default_nettype wire
