// One bank of feature memory. Port A reads and port B reads or writes; both answer after three cycles.
//
// It is built of slices no deeper than one block RAM, so that each RAM's output goes straight to a register.
// What port A reads from a word that is being written is undefined, and no ordered program uses it.
`default_nettype none

module qc_bank #(
    parameter WORDS = 4096
) (
    input  wire         clk,

    input  wire [13:0]  a_index,
    output reg  [127:0] a_data,

    input  wire         b_enable,
    input  wire         b_write,
    input  wire [13:0]  b_index,
    input  wire [127:0] b_write_data,
    output reg  [127:0] b_data
);
    localparam FULL   = WORDS / 4096;
    localparam HALF   = WORDS / 2048 % 2;
    localparam SLICES = FULL + HALF + WORDS / 1024 % 2;

    genvar s;
    generate
        for (s = 0; s < SLICES; s = s + 1) begin : slice
            localparam BITS  = s < FULL ? 12 : s < FULL + HALF ? 11 : 10;
            localparam FIRST = s <= FULL ? 4096 * s : 4096 * FULL + 2048;

            (* ram_style = "block", no_rw_check *) reg [127:0] memory [0:(1<<BITS)-1];
            reg  [127:0] a_read, b_read, a_held, b_held;
            reg          a_here, b_here;
            wire [127:0] a_merged, b_merged;

            wire a_hit = SLICES == 1 || a_index[13:BITS] == FIRST[13:BITS];
            wire b_hit = SLICES == 1 || b_index[13:BITS] == FIRST[13:BITS];

            always @(posedge clk) if (a_hit) a_read <= memory[a_index[BITS-1:0]];

            always @(posedge clk) begin
                if (b_enable && b_hit) begin
                    if (b_write) memory[b_index[BITS-1:0]] <= b_write_data;
                    else b_read <= memory[b_index[BITS-1:0]];
                end
            end

            always @(posedge clk) begin
                a_here <= a_hit;
                b_here <= b_hit;
                a_held <= a_here ? a_read : 128'd0;
                b_held <= b_here ? b_read : 128'd0;
            end

            if (s == 0) begin : first
                assign {a_merged, b_merged} = {a_held, b_held};
            end else begin : later
                assign a_merged = a_held | slice[s-1].a_merged;
                assign b_merged = b_held | slice[s-1].b_merged;
            end
        end
    endgenerate

    always @(posedge clk) begin
        a_data <= slice[SLICES-1].a_merged;
        b_data <= slice[SLICES-1].b_merged;
    end
endmodule

`default_nettype wire
