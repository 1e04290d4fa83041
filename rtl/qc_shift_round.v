// `value / 2**shift`, rounded half to even and saturated, three cycles later. `shift` is under IN_BITS.
`default_nettype none

module qc_shift_round #(
    parameter IN_BITS  = 48,
    parameter OUT_BITS = 16
) (
    input  wire                clk,
    input  wire [IN_BITS-1:0]  value,
    input  wire [5:0]          shift,
    output reg  [OUT_BITS-1:0] result
);
    // One extra bit at the bottom ends up as the half.
    wire [OUT_BITS+15:0] coarse;
    wire [OUT_BITS+3:0]  middle;
    wire [OUT_BITS:0]    fine;
    wire [2:0]           inexact, overflow;

    reg [OUT_BITS+15:0] coarse_1;
    reg [OUT_BITS:0]    fine_2;
    reg [3:0]           shift_1;
    reg                 sign_1, sign_2, inexact_1, inexact_2, overflow_1, overflow_2;

    qc_shift_stage #(.IN_BITS(IN_BITS + 1), .OUT_BITS(OUT_BITS + 16), .UNIT(16), .CHOICES(IN_BITS / 16)) by_16 (
        .in({value, 1'b0}), .sign(value[IN_BITS-1]), .amount(shift[5:4]),
        .out(coarse), .inexact(inexact[0]), .overflow(overflow[0])
    );
    qc_shift_stage #(.IN_BITS(OUT_BITS + 16), .OUT_BITS(OUT_BITS + 4), .UNIT(4)) by_4 (
        .in(coarse_1), .sign(sign_1), .amount(shift_1[3:2]),
        .out(middle), .inexact(inexact[1]), .overflow(overflow[1])
    );
    qc_shift_stage #(.IN_BITS(OUT_BITS + 4), .OUT_BITS(OUT_BITS + 1), .UNIT(1)) by_1 (
        .in(middle), .sign(sign_1), .amount(shift_1[1:0]),
        .out(fine), .inexact(inexact[2]), .overflow(overflow[2])
    );

    wire [OUT_BITS-1:0] whole     = fine_2[OUT_BITS:1];
    wire [OUT_BITS-1:0] extreme   = {sign_2, {(OUT_BITS-1){!sign_2}}};
    wire                up        = fine_2[0] && (inexact_2 || whole[0]);
    wire                saturates = overflow_2 || whole[OUT_BITS-1] != sign_2 || whole == {1'b0, {(OUT_BITS-1){1'b1}}};

    always @(posedge clk) begin
        result     <= saturates ? extreme : whole + {{(OUT_BITS-1){1'b0}}, up};

        fine_2     <= fine;
        sign_2     <= sign_1;
        inexact_2  <= inexact_1 || |inexact[2:1];
        overflow_2 <= overflow_1 || |overflow[2:1];

        coarse_1   <= coarse;
        shift_1    <= shift[3:0];
        sign_1     <= value[IN_BITS-1];
        inexact_1  <= inexact[0];
        overflow_1 <= overflow[0];
    end
endmodule

`default_nettype wire
