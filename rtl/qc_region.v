// Looks up a region's base and size. One that is unknown, or read-only when it WRITES, has no bytes.
`default_nettype none
`include "qc_isa.vh"

module qc_region #(
    parameter WRITES = 0
) (
    input  wire         clk,
    input  wire [119:0] bases,
    input  wire [159:0] sizes,
    input  wire [2:0]   region,
    output reg  [31:8]  base,
    output reg  [31:0]  bytes
);
    wire [279:0] regions;
    wire [55:0]  of_first_four;

    genvar n;
    generate
        for (n = 0; n < 5; n = n + 1) begin : entry
            assign regions[56*n +: 56] = {bases[24*n +: 24], sizes[32*n +: 32]};
        end

        if (WRITES != 0) begin : writes
            assign of_first_four = regions[56*`QC_REGION_SCRATCH +: 56];
        end else begin : reads
            qc_select #(.WIDTH(56)) select (.choices(regions[223:0]), .choice(region[1:0]), .chosen(of_first_four));
        end
    endgenerate

    wire allowed = region == `QC_REGION_OUTPUT || (WRITES != 0 ? region == `QC_REGION_SCRATCH : !region[2]);

    always @(posedge clk) begin
        {base, bytes} <= region[2] ? regions[56*`QC_REGION_OUTPUT +: 56] : of_first_four;
        if (!allowed) bytes <= 32'd0;
    end
endmodule

`default_nettype wire
