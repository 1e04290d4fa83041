// The packing of two products into each DSP loses nothing, in two steps. The script cuts the twin's four
// `product` wires, so that each step can stand alone. The pipeline has no feedback, so a proof over its
// length from any state is a proof for ever.
`default_nettype none

// First, each product is the two small products side by side, and neither is beyond 128 * 127.
module product_proof (
    input  wire signed [7:0] activation, high, low,
    output wire              broken,
    output wire              reached
);
    wire signed [15:0]  high_product = high * activation, low_product = low * activation;
    wire signed [33:0]  expected = (high_product <<< 17) + low_product;
    wire        [135:0] made;

    cut_chain chain (.clk2x(1'b0), .activations({4{activation}}), .weights({4{high, low}}), .made(made));

    assign broken = high != -128 && low != -128 && (made[33:0] != expected || made != {4{made[33:0]}}
        || high_product > 16256 || high_product < -16256 || low_product > 16256 || low_product < -16256);
    assign reached = made[33:0] == -(34'd16256 << 17) + 34'd16256;
endmodule

// Second, any four such pairs, a cycle apart, leave as their two sums.
module cascade_proof (
    input  wire        clk2x,
    input  wire [59:0] highs, lows,
    output wire        broken
);
    wire [135:0] used;
    wire [33:0]  sums;

    cut_chain chain (.clk2x(clk2x), .used(used), .sums(sums));

    genvar n;
    for (n = 0; n < 7; n = n + 1) begin : stage
        wire signed [14:0] high = n < 4 ? highs[15*(n%4) +: 15] : 15'd0;
        wire signed [14:0] low  = n < 4 ? lows[15*(n%4) +: 15] : 15'd0;
        reg  signed [16:0] high_sum, low_sum;
        reg                legal;

        wire small_enough = high <= 16256 && high >= -16256 && low <= 16256 && low >= -16256;

        if (n < 4) assign used[34*n +: 34] = (high <<< 17) + low;
        if (n == 0) begin : first
            always @(posedge clk2x) begin
                {high_sum, low_sum, legal} <= {{2{high[14]}}, high, {2{low[14]}}, low, small_enough};
            end
        end else begin : later
            always @(posedge clk2x) begin
                high_sum <= stage[n-1].high_sum + high;
                low_sum  <= stage[n-1].low_sum + low;
                legal    <= stage[n-1].legal && small_enough;
            end
        end
    end

    assign broken = stage[6].legal && sums != {stage[6].high_sum, stage[6].low_sum ^ 17'h1_0000};
endmodule

module cut_chain (
    input  wire         clk2x,
    input  wire [31:0]  activations,
    input  wire [63:0]  weights,
    output wire [135:0] made,
    input  wire [135:0] used,
    output wire [33:0]  sums
);
    qc_dsp_chain chain (
        .clk2x(clk2x), .activations(activations), .weights(weights), .sums(sums),
        .\dsp[0].product (made[33:0]),    .\dsp[0].product.i (used[33:0]),
        .\dsp[1].product (made[67:34]),   .\dsp[1].product.i (used[67:34]),
        .\dsp[2].product (made[101:68]),  .\dsp[2].product.i (used[101:68]),
        .\dsp[3].product (made[135:102]), .\dsp[3].product.i (used[135:102])
    );
endmodule
