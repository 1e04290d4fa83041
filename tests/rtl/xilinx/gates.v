// A Yosys techmap from Xilinx's LUTs and flip-flops to its own cells of the same function. Written out, each is
// then one statement and not an instance, which Verilator builds several times as fast.
`define LUT(NAME, INPUTS, PINS) \
module NAME (output O, input I0, I1, I2, I3, I4, I5); \
    parameter [(1<<INPUTS)-1:0] INIT = 0; \
    \$lut #(.WIDTH(INPUTS), .LUT(INIT)) _TECHMAP_REPLACE_ (.A(PINS), .Y(O)); \
endmodule

`LUT(LUT1, 1, I0)
`LUT(LUT2, 2, {I1, I0})
`LUT(LUT3, 3, {I2, I1, I0})
`LUT(LUT4, 4, {I3, I2, I1, I0})
`LUT(LUT5, 5, {I4, I3, I2, I1, I0})
`LUT(LUT6, 6, {I5, I4, I3, I2, I1, I0})

module INV (output O, input I);
    assign O = !I;
endmodule

// Without their initial values, they start as noise.
module FDRE (output Q, input C, CE, D, R);
    parameter INIT = 0;
    \$_SDFFE_PP0P_ _TECHMAP_REPLACE_ (.C(C), .E(CE), .D(D), .R(R), .Q(Q));
endmodule

module FDSE (output Q, input C, CE, D, S);
    parameter INIT = 0;
    \$_SDFFE_PP1P_ _TECHMAP_REPLACE_ (.C(C), .E(CE), .D(D), .R(S), .Q(Q));
endmodule
