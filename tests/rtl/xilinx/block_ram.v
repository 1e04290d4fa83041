// The 7-series block RAMs, for which Yosys has no behaviour: only the modes that its mapper uses.
//
// Both ports must share a clock. A read that meets the other port's write returns noise, unless the writing
// port is READ_FIRST.
module block_ram #(
    parameter BYTES = 4,    // of a port's data pins
    parameter WRITE_MODE_A = "WRITE_FIRST", WRITE_MODE_B = "WRITE_FIRST",
    parameter READ_WIDTH_A = 0, READ_WIDTH_B = 0, WRITE_WIDTH_A = 0, WRITE_WIDTH_B = 0,
    parameter [35:0] SRVAL_A = 0, SRVAL_B = 0
) (
    input  wire               clk, enable_a, enable_b, reset_a, reset_b,
    input  wire [14:0]        address_a, address_b,
    input  wire [7:0]         write_a, write_b,
    input  wire [8*BYTES-1:0] data_a, data_b,
    input  wire [BYTES-1:0]   parity_a, parity_b,
    output reg  [8*BYTES-1:0] out_a, out_b,
    output reg  [BYTES-1:0]   out_parity_a, out_parity_b
);
    localparam WIDE_READ  = READ_WIDTH_A == 18 * BYTES;
    localparam WIDE_WRITE = WRITE_WIDTH_B == 18 * BYTES;

    reg [63:0] data [0:128*BYTES-1];
    reg [7:0]  parity [0:128*BYTES-1];

    // Addresses count data bits, and a port ignores those below its width.
    function integer bits(input integer width);
        bits = width < 9 ? width : width / 9 * 8;
    endfunction

    function [5:0] place(input [14:0] address, input integer width);
        place = address[5:0] & -bits(width);
    endfunction

    function [63:0] mask(input [14:0] address, input integer width, input [7:0] enables);
        integer n;
        begin
            for (n = 0; n < 8; n = n + 1) mask[8*n +: 8] = {8{enables[n]}};
            mask = (mask & ~(~64'd0 << bits(width))) << place(address, width);
        end
    endfunction

    task store(input [14:0] address, input integer width, input [7:0] enables, input [63:0] value, input [7:0] extra);
        reg [63:0] chosen;
        reg [7:0]  chosen_parity;
        begin
            chosen        = mask(address, width, enables);
            chosen_parity = (enables & ~(8'hff << width / 9)) << place(address, width) / 8;
            data[address[14:6]]   = data[address[14:6]] & ~chosen | value << place(address, width) & chosen;
            parity[address[14:6]] = parity[address[14:6]] & ~chosen_parity
                                    | extra << place(address, width) / 8 & chosen_parity;
        end
    endtask

    function [71:0] fetch(input [14:0] address, input integer width);
        fetch = {parity[address[14:6]] >> place(address, width) / 8, data[address[14:6]] >> place(address, width)};
    endfunction

    function [71:0] reset_value(input [35:0] value, input integer width);
        reset_value = {value >> bits(width), 64'd0} | value & ~(~64'd0 << bits(width));
    endfunction

    wire [63:0] written_a = enable_a ? mask(address_a, WRITE_WIDTH_A, write_a) : 64'd0;
    wire [63:0] written_b = enable_b ? mask(address_b, WRITE_WIDTH_B, write_b) : 64'd0;
    wire        same_row  = address_a[14:6] == address_b[14:6];
    wire        spoils_a  = same_row && WRITE_MODE_B != "READ_FIRST" && |(written_b & mask(address_a, READ_WIDTH_A, 8'hff));
    wire        spoils_b  = same_row && WRITE_MODE_A != "READ_FIRST" && |(written_a & mask(address_b, READ_WIDTH_B, 8'hff));

    reg [71:0] read_a, read_b;

    always @(posedge clk) begin
        read_a = fetch(address_a, READ_WIDTH_A);
        read_b = fetch(address_b, READ_WIDTH_B);
        if (|written_a) store(address_a, WRITE_WIDTH_A, write_a, data_a, parity_a);
        if (|written_b) store(address_b, WRITE_WIDTH_B, write_b, WIDE_WRITE ? {data_b, data_a} : data_b,
                              WIDE_WRITE ? {parity_b, parity_a} : parity_b);
        if (|written_a && WRITE_MODE_A == "WRITE_FIRST") read_a = fetch(address_a, READ_WIDTH_A);
        if (|written_b && WRITE_MODE_B == "WRITE_FIRST") read_b = fetch(address_b, READ_WIDTH_B);
        if (spoils_a) read_a = {$random, $random, $random};
        if (spoils_b) read_b = {$random, $random, $random};
        if (reset_a) read_a = reset_value(SRVAL_A, WIDE_READ ? 9 * BYTES : READ_WIDTH_A);
        if (reset_b || (WIDE_READ && reset_a)) read_b = reset_value(SRVAL_B, WIDE_READ ? 9 * BYTES : READ_WIDTH_B);
        else if (WIDE_READ) read_b = {read_a[71:64] >> BYTES, read_a[63:0] >> 8 * BYTES};

        if (enable_a && !(|written_a && WRITE_MODE_A == "NO_CHANGE"))
            {out_parity_a, out_a} <= {read_a[64 +: BYTES], read_a[0 +: 8*BYTES]};
        if (WIDE_READ ? enable_a : enable_b && !(|written_b && WRITE_MODE_B == "NO_CHANGE"))
            {out_parity_b, out_b} <= {read_b[64 +: BYTES], read_b[0 +: 8*BYTES]};
    end
endmodule

`define BLOCK_RAM(NAME, BYTES, ADDRESS_BITS) \
module NAME #( \
    parameter RAM_MODE = "TDP", WRITE_MODE_A = "WRITE_FIRST", WRITE_MODE_B = "WRITE_FIRST", \
    parameter READ_WIDTH_A = 0, READ_WIDTH_B = 0, WRITE_WIDTH_A = 0, WRITE_WIDTH_B = 0, SRVAL_A = 0, SRVAL_B = 0, \
    parameter DOA_REG = 0, DOB_REG = 0, RAM_EXTENSION_A = "NONE", RAM_EXTENSION_B = "NONE", \
    parameter INIT_A = 0, INIT_B = 0 \
) ( \
    input  wire               CLKARDCLK, CLKBWRCLK, ENARDEN, ENBWREN, REGCEAREGCE, REGCEB, \
    input  wire               RSTRAMARSTRAM, RSTRAMB, RSTREGARSTREG, RSTREGB, \
    input  wire [15:0]        ADDRARDADDR, ADDRBWRADDR, \
    input  wire [BYTES-1:0]   WEA, DIPADIP, DIPBDIP, \
    input  wire [2*BYTES-1:0] WEBWE, \
    input  wire [8*BYTES-1:0] DIADI, DIBDI, \
    output wire [8*BYTES-1:0] DOADO, DOBDO, \
    output wire [BYTES-1:0]   DOPADOP, DOPBDOP \
); \
    if (DOA_REG || DOB_REG || RAM_EXTENSION_A != "NONE") mode_is_not_modelled stop (); \
    block_ram #( \
        BYTES, WRITE_MODE_A, WRITE_MODE_B, READ_WIDTH_A, READ_WIDTH_B, WRITE_WIDTH_A, WRITE_WIDTH_B, \
        SRVAL_A, SRVAL_B \
    ) ram ( \
        CLKARDCLK, ENARDEN, ENBWREN, RSTRAMARSTRAM, RSTRAMB, \
        ADDRARDADDR[ADDRESS_BITS-1:0], ADDRBWRADDR[ADDRESS_BITS-1:0], WEA, WEBWE, \
        DIADI, DIBDI, DIPADIP, DIPBDIP, DOADO, DOBDO, DOPADOP, DOPBDOP \
    ); \
endmodule

`BLOCK_RAM(RAMB18E1, 2, 14)
`BLOCK_RAM(RAMB36E1, 4, 15)
