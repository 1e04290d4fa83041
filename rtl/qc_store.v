// The store engine. It reads a word a cycle and gives alternate bursts to two write ports.
`default_nettype none
`include "qc_isa.vh"

module qc_store #(
    parameter LANES     = 1,
    parameter BUS_BYTES = 8
) (
    input  wire         clk,
    input  wire         clear,

    input  wire [511:0] instruction,
    input  wire         start,
    output reg          done,
    output reg  [2:0]   fault,

    input  wire [119:0] region_bases,
    input  wire [159:0] region_sizes,

    output wire         read_valid,
    input  wire         read_ready,
    output wire [4:0]   read_bank,
    output wire [13:0]  read_index,

    output reg  [1:0]   burst_valid,
    output reg  [31:0]  burst_address,
    output reg  [3:0]   burst_length,
    output wire [1:0]   word_valid,      // in step with the feature memory's answer
    output wire         word_last,
    input  wire [1:0]   port_room,
    input  wire [1:0]   port_idle,
    input  wire         bus_error
);
    localparam READ_CYCLES = 5;

    wire [31:8] region_base;
    wire [31:0] region_bytes, line_offset, address;
    wire [3:0]  length;
    wire [4:0]  bank;
    wire [13:0] index;
    wire        line_valid, line_ready, offered, out_of_region, address_valid, last_word;
    wire        crowded, reads_last, reads_port, head_valid;

    reg       port;          // of the burst being read
    reg       reading, all_read;
    reg [2:0] words_left;    // less one
    reg [1:0] room;

    wire can_read   = reading && !crowded;
    wire read       = can_read && address_valid;
    wire burst_ends = read && words_left == 3'd0;
    wire accept     = !reading || burst_ends;

    qc_region #(.WRITES(1)) lookup (
        .clk(clk), .bases(region_bases), .sizes(region_sizes), .region(instruction[`QC_TRANSFER_REGION]),
        .base(region_base), .bytes(region_bytes)
    );

    qc_lines lines (
        .clk(clk), .clear(clear), .start(start), .first_offset(instruction[`QC_TRANSFER_OFFSET]),
        .rows(instruction[`QC_TRANSFER_ROWS]), .row_bytes(instruction[`QC_TRANSFER_ROW_BYTES]),
        .blocks(instruction[`QC_TRANSFER_BLOCKS]), .block_bytes(instruction[`QC_TRANSFER_BLOCK_BYTES]),
        .valid(line_valid), .ready(line_ready), .offset(line_offset)
    );

    qc_bursts #(.BUS_BYTES(BUS_BYTES), .EXTENT_BITS(20)) bursts (
        .clk(clk), .clear(clear), .region_base(region_base), .region_bytes(region_bytes),
        .line_valid(line_valid), .line_ready(line_ready), .line_offset({line_offset[31:4], 4'd0}),
        .line_extent({instruction[`QC_TRANSFER_LINE_WORDS], 4'hf}),
        .burst_valid(offered), .burst_ready(accept),
        .burst_address(address), .burst_length(length), .out_of_region(out_of_region)
    );

    qc_transfer_words #(.LANES(LANES)) addresses (
        .clk(clk), .clear(clear), .start(start), .instruction(instruction),
        .valid(address_valid), .ready(can_read), .bank(bank), .index(index), .last(last_word)
    );

    // Reads wait here for their bank and for room in their port, which keeps both out of the walk above.
    qc_fifo #(.WIDTH(21), .DEPTH(16)) reads (
        .clk(clk), .clear(clear),
        .in_valid(read), .in_ready(), .in_data({words_left == 3'd0, port, bank, index}),
        .out_valid(head_valid), .out_ready(room[reads_port] && read_ready),
        .out_data({reads_last, reads_port, read_bank, read_index}), .empty(), .half_full(crowded)
    );

    qc_delay #(.WIDTH(3), .CYCLES(READ_CYCLES)) in_flight (
        .clk(clk), .enable(1'b1),
        .in({reads_last, {2{read_valid && read_ready}} & {reads_port, !reads_port}}), .out({word_last, word_valid})
    );

    assign read_valid = head_valid && room[reads_port];

    always @(posedge clk) begin
        room          <= port_room;
        burst_valid   <= {2{offered && accept}} & {!port, port};
        burst_address <= address;
        burst_length  <= length;
        if (read) words_left <= words_left - 1'b1;
        if (burst_ends) reading <= 1'b0;
        if (offered && accept) begin
            reading    <= 1'b1;
            port       <= !port;
            words_left <= BUS_BYTES == 8 ? length[3:1] : length[2:0];
        end

        // A port is busy from when it is given a burst, which is before that burst's words are read.
        all_read <= (read && last_word) || (all_read && !(&port_idle));
        done     <= all_read && &port_idle;
        fault    <= out_of_region ? `QC_FAULT_OUT_OF_REGION : bus_error ? `QC_FAULT_BUS_ERROR : `QC_FAULT_NONE;
        if (clear) begin
            {port, reading, all_read, done, burst_valid} <= 6'd0;
            fault <= `QC_FAULT_NONE;
        end
    end
endmodule

`default_nettype wire
