// Looks up a region's base and size. One that is unknown, or not in the mask ALLOWED, has no bytes.
`default_nettype none

module qc_region #(
    parameter [4:0] ALLOWED = 5'b11111
) (
    input  wire         clk,
    input  wire [119:0] bases,
    input  wire [159:0] sizes,
    input  wire [2:0]   region,
    output reg  [31:8]  base,
    output reg  [31:0]  bytes
);
    integer n;
    always @(posedge clk) begin
        base  <= 24'd0;
        bytes <= 32'd0;
        for (n = 0; n < 5; n = n + 1) begin
            if (ALLOWED[n] && region == n[2:0]) begin
                base  <= bases[24*n +: 24];
                bytes <= sizes[32*n +: 32];
            end
        end
    end
endmodule

`default_nettype wire
