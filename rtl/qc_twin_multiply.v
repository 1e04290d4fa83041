// One DSP on the doubled clock, making `left * right + base` for two sets of inputs in each slow cycle.
// The results are ready at the end of the second slow cycle after that one.
`default_nettype none

module qc_twin_multiply (
    input  wire        clk2x,
    input  wire        toggle,
    input  wire [31:0] lefts,
    input  wire [31:0] rights,
    input  wire [45:0] bases,
    output reg  [63:0] totals
);
    wire second_half;

    qc_phase phase (.clk2x(clk2x), .toggle(toggle), .second_half(second_half));

    reg signed [15:0] left, right;
    reg signed [22:0] base, addend;
    reg signed [31:0] product, total;

    always @(posedge clk2x) begin
        totals  <= {total, totals[63:32]};
        total   <= product + $signed({{9{addend[22]}}, addend});
        product <= left * right;
        addend  <= base;
        left    <= lefts[16*second_half +: 16];
        right   <= rights[16*second_half +: 16];
        base    <= second_half ? bases[45:23] : bases[22:0];
    end
endmodule

`default_nettype wire
