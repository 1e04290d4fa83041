// A lane's 64 DSPs, on the doubled clock: 16 activations times a 16x16 matrix in every slow cycle.
//
// The weights come from qc_weight_phase, starting one fast cycle ahead of `activations`. The sums are ready at
// the end of the fourth slow cycle after that one. Entry `4 * c + q` of each output is the sum over inputs
// 4q to 4q + 3, for output channels 2c and 2c + 1 (in `upper_sums`, eight channels further on).
`default_nettype none

module qc_array (
    input  wire          clk2x,
    input  wire [127:0]  activations,
    input  wire [1023:0] weights,
    output wire [543:0]  lower_sums,
    output wire [543:0]  upper_sums
);
    genvar q, c, n;
    generate
        for (q = 0; q < 4; q = q + 1) begin : quarter
            wire [31:0] skewed;

            // This lane's own copy, so that the shared weights' long wires end at a register.
            (* keep *) reg [255:0] near;

            always @(posedge clk2x) near <= weights[256*q +: 256];

            for (n = 0; n < 4; n = n + 1) begin : input_channel
                qc_skew #(.CYCLES(n)) skew (
                    .clk2x(clk2x), .in(activations[32*q+8*n +: 8]), .out(skewed[8*n +: 8])
                );
            end

            for (c = 0; c < 4; c = c + 1) begin : column
                wire [33:0] sums;
                reg  [33:0] newer, older;

                qc_dsp_chain chain (
                    .clk2x(clk2x), .activations(skewed), .sums(sums),
                    .weights({near[192+16*c +: 16], near[128+16*c +: 16], near[64+16*c +: 16], near[16*c +: 16]})
                );

                always @(posedge clk2x) begin
                    older <= newer;
                    newer <= sums;
                end

                assign lower_sums[34*(4*c+q) +: 34] = older;
                assign upper_sums[34*(4*c+q) +: 34] = newer;
            end
        end
    endgenerate
endmodule

`default_nettype wire
