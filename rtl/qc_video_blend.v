// `(from * 256 + (to - from) * fraction) >> SHIFT`, rounded half up, three cycles later.
`default_nettype none

module qc_video_blend #(
    parameter BITS  = 8,
    parameter SHIFT = 6
) (
    input  wire                  clk,
    input  wire [BITS-1:0]       from,
    input  wire [BITS-1:0]       to,
    input  wire [7:0]            fraction,
    output wire [BITS+7-SHIFT:0] blend
);
    localparam [7:0] HALF = 1 << SHIFT - 1;

    reg signed [BITS:0]   rise_1;
    reg signed [8:0]      fraction_1;
    reg        [BITS-1:0] from_1;
    reg signed [BITS+9:0] product_2, base_2, total_3;

    always @(posedge clk) begin
        rise_1     <= {1'b0, to} - {1'b0, from};
        fraction_1 <= {1'b0, fraction};
        from_1     <= from;
        product_2  <= rise_1 * fraction_1;
        base_2     <= {2'd0, from_1, HALF};
        total_3    <= product_2 + base_2;
    end

    assign blend = total_3[BITS+7:SHIFT];
endmodule

`default_nettype wire
