// First in, first out, with the head in a register. It holds DEPTH + 1 entries; DEPTH is a power of two.
//
// A source that cannot stop at once watches `half_full` instead of `in_ready`.
`default_nettype none

module qc_fifo #(
    parameter WIDTH = 8,
    parameter DEPTH = 32
) (
    input  wire             clk,
    input  wire             clear,

    input  wire             in_valid,
    output wire             in_ready,
    input  wire [WIDTH-1:0] in_data,

    output reg              out_valid,
    input  wire             out_ready,
    output reg  [WIDTH-1:0] out_data,

    output wire             empty,
    output wire             half_full
);
    localparam BITS = $clog2(DEPTH);

    reg [BITS-1:0] write_at, read_at;
    reg [BITS:0]   stored;
    reg            any_stored;

    wire push = in_valid && in_ready;
    wire pull = any_stored && (!out_valid || out_ready);

    assign in_ready  = !stored[BITS];
    assign empty     = !any_stored && !out_valid;
    assign half_full = |stored[BITS:BITS-1];

    always @(posedge clk) begin
        if (push) write_at <= write_at + 1'b1;
        if (pull) read_at <= read_at + 1'b1;
        if (push != pull) begin
            stored     <= stored + {{BITS{!push}}, 1'b1};
            any_stored <= push || |stored[BITS:1];
        end
        out_valid <= pull || (out_valid && !out_ready);
        if (clear) begin
            write_at   <= 0;
            read_at    <= 0;
            stored     <= 0;
            any_stored <= 1'b0;
            out_valid  <= 1'b0;
        end
    end

    generate
        if (DEPTH > 64) begin : in_block_ram
            (* ram_style = "block", no_rw_check *) reg [WIDTH-1:0] entries [0:DEPTH-1];
            always @(posedge clk) begin
                if (push) entries[write_at] <= in_data;
                if (pull) out_data <= entries[read_at];
            end
        end else begin : in_luts
            (* ram_style = "distributed" *) reg [WIDTH-1:0] entries [0:DEPTH-1];
            always @(posedge clk) begin
                if (push) entries[write_at] <= in_data;
                if (pull) out_data <= entries[read_at];
            end
        end
    endgenerate
endmodule

`default_nettype wire
