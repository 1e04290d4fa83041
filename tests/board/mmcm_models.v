// The clocking primitives, as far as UG472 and UG572 describe the ports and attributes that we use.

module MMCME2_BASE #(
    parameter real CLKIN1_PERIOD = 0, CLKFBOUT_MULT_F = 5, CLKOUT0_DIVIDE_F = 1,
    parameter integer DIVCLK_DIVIDE = 1, CLKOUT1_DIVIDE = 1
) (input CLKIN1, CLKFBIN, RST, PWRDWN, output CLKFBOUT, output reg CLKOUT0, CLKOUT1, LOCKED);
    localparam real VCO_PERIOD = CLKIN1_PERIOD * `UNITS_PER_NS * DIVCLK_DIVIDE / CLKFBOUT_MULT_F;
    integer cycles = 0;

    assign CLKFBOUT = CLKIN1;
    always @(posedge CLKFBIN or posedge RST) begin
        cycles <= RST || PWRDWN ? 0 : cycles + 1;
        LOCKED <= !RST && cycles > 20;
    end
    always begin CLKOUT0 <= CLKOUT0 !== 1; #(VCO_PERIOD * CLKOUT0_DIVIDE_F / 2); end
    always begin CLKOUT1 <= CLKOUT1 !== 1; #(VCO_PERIOD * CLKOUT1_DIVIDE / 2); end
endmodule

module MMCME4_BASE #(
    parameter real CLKIN1_PERIOD = 0, CLKFBOUT_MULT_F = 5, CLKOUT0_DIVIDE_F = 1,
    parameter integer DIVCLK_DIVIDE = 1
) (input CLKIN1, CLKFBIN, RST, PWRDWN, output CLKFBOUT, CLKOUT0, LOCKED);
    MMCME2_BASE #(CLKIN1_PERIOD, CLKFBOUT_MULT_F, CLKOUT0_DIVIDE_F, DIVCLK_DIVIDE, 128) same (
        CLKIN1, CLKFBIN, RST, PWRDWN, CLKFBOUT, CLKOUT0, , LOCKED
    );
endmodule

module BUFG (input I, output O);
    assign O = I;
endmodule

module BUFGCE_DIV #(parameter integer BUFGCE_DIVIDE = 1, parameter SIM_DEVICE = "") (input I, CE, CLR, output O);
    integer edges = 0;
    always @(posedge I) if (CE) edges <= edges + 1;
    assign O = !CLR && (BUFGCE_DIVIDE == 1 ? I && CE : edges % BUFGCE_DIVIDE < BUFGCE_DIVIDE / 2);
endmodule
