// One of up to 28 values. Built from qc_select, it takes a LUT per bit for every three of them.
`default_nettype none

module qc_choose #(
    parameter WIDTH   = 8,
    parameter CHOICES = 1
) (
    input  wire [CHOICES*WIDTH-1:0] choices,
    input  wire [4:0]               choice,
    output wire [WIDTH-1:0]         chosen
);
    localparam FOURS = (CHOICES + 3) / 4;

    wire [FOURS*WIDTH-1:0] of_four;

    genvar n;
    generate
        for (n = 0; n < FOURS; n = n + 1) begin : four
            localparam COUNT = n < FOURS - 1 ? 4 : CHOICES - 4 * n;

            qc_select #(.WIDTH(WIDTH), .CHOICES(COUNT)) select (
                .choices(choices[4*WIDTH*n +: COUNT*WIDTH]), .choice(choice[1:0]),
                .chosen(of_four[WIDTH*n +: WIDTH])
            );
        end

        if (FOURS <= 4) begin : two_levels
            qc_select #(.WIDTH(WIDTH), .CHOICES(FOURS)) select (
                .choices(of_four), .choice(choice[3:2]), .chosen(chosen)
            );
        end else begin : three_levels
            wire [WIDTH-1:0] of_sixteen;

            qc_select #(.WIDTH(WIDTH)) lower (
                .choices(of_four[0 +: 4*WIDTH]), .choice(choice[3:2]), .chosen(of_sixteen)
            );
            qc_select #(.WIDTH(WIDTH), .CHOICES(FOURS - 3)) upper (
                .choices({of_four[FOURS*WIDTH-1:4*WIDTH], of_sixteen}),
                .choice(choice[4] ? choice[3:2] + 2'd1 : 2'd0), .chosen(chosen)
            );
        end
    endgenerate
endmodule

`default_nettype wire
