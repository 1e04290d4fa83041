// The load engine: words, pixels and video into feature memory, and activation tables into the lanes.
`default_nettype none
`include "qc_isa.vh"

module qc_load #(
    parameter LANES     = 1,
    parameter BUS_BYTES = 8,
    parameter VIDEO     = 0
) (
    input  wire                   clk,
    input  wire                   clear,

    input  wire [1023:0]          instruction,
    input  wire                   start,
    output reg                    done,
    output reg  [2:0]             fault,

    input  wire [119:0]           region_bases,
    input  wire [159:0]           region_sizes,

    output wire                   burst_valid,
    input  wire                   burst_ready,
    output wire [31:0]            burst_address,
    output wire [3:0]             burst_length,
    output wire                   room,
    input  wire                   beat_valid,
    input  wire [8*BUS_BYTES-1:0] beat_data,
    input  wire                   bus_error,

    output reg                    write_valid,
    input  wire                   write_ready,
    output reg  [4:0]             write_bank,
    output reg  [13:0]            write_index,
    output reg  [127:0]           write_data,

    input  wire                   table_free,
    output reg                    table_write,
    output reg  [9:0]             table_address,
    output reg  [31:0]            table_data
);
    // What the instruction asks for, decoded while it waits for its tokens.
    reg        is_words, is_pixels, is_video, is_table, reads_lines, paired;
    reg [2:0]  region, channels;
    reg [15:0] pixels;
    reg [19:0] extent;

    wire [31:0] first_offset = is_table ? instruction[`QC_LOAD_TABLE_OFFSET]
                                        : instruction[`QC_TRANSFER_OFFSET];

    // Where every count is even, two RGB pixels go as one of six bytes. One lane has no need, and no room.
    localparam PAIRS      = LANES > 1 ? 1 : 0;
    localparam PART_BYTES = PAIRS != 0 ? 8 : 4;

    wire [15:0] line_pixels = instruction[`QC_LOAD_PIXELS_PIXELS];
    wire [15:0] lead        = instruction[`QC_LOAD_PIXELS_LEAD];
    wire [7:0]  first       = instruction[`QC_LOAD_PIXELS_FIRST];
    wire [7:0]  every       = instruction[`QC_LOAD_PIXELS_EVERY];
    wire        pairs       = PAIRS != 0 && instruction[7:0] == `QC_OP_LOAD_PIXELS
                              && instruction[`QC_LOAD_PIXELS_CHANNELS] == 2'd2 && !instruction[`QC_LOAD_PIXELS_EDGE]
                              && !line_pixels[0] && !lead[0] && first[0] && every[0];

    always @(posedge clk) begin
        paired      <= pairs;
        is_words    <= instruction[7:0] == `QC_OP_LOAD;
        is_pixels   <= instruction[7:0] == `QC_OP_LOAD_PIXELS;
        is_video    <= instruction[7:0] == `QC_OP_LOAD_VIDEO && VIDEO != 0;
        is_table    <= instruction[7:0] == `QC_OP_LOAD_TABLE;
        reads_lines <= is_words || is_table || (is_pixels && line_pixels != 0);
        region      <= is_table ? `QC_REGION_WEIGHTS : instruction[`QC_TRANSFER_REGION];
        channels    <= is_table ? 3'd3 : paired ? 3'd5 : {1'b0, instruction[`QC_LOAD_PIXELS_CHANNELS]};
        pixels      <= is_table ? 16'd512 : line_pixels >> paired;
        extent      <= is_table ? 20'd2047
                     : is_words ? {instruction[`QC_TRANSFER_LINE_WORDS], 4'hf}
                                : {2'd0, instruction[`QC_LOAD_PIXELS_LINE_BYTES] - 18'd1};
    end

    // Requests to DDR.
    wire [31:8] region_base;
    wire [31:0] region_bytes, line_offset, video_offset;
    wire [7:0]  video_extent;
    wire        line_valid, request_ready, skew_room, video_request, out_of_region;

    qc_region lookup (
        .clk(clk), .bases(region_bases), .sizes(region_sizes), .region(region),
        .base(region_base), .bytes(region_bytes)
    );

    qc_lines lines (
        .clk(clk), .clear(clear), .start(start && reads_lines), .first_offset(first_offset),
        .rows(is_table ? 16'd0 : instruction[`QC_TRANSFER_ROWS]),
        .row_bytes(instruction[`QC_TRANSFER_ROW_BYTES]),
        .blocks(is_table ? 12'd0 : instruction[`QC_TRANSFER_BLOCKS]),
        .block_bytes(instruction[`QC_TRANSFER_BLOCK_BYTES]),
        .valid(line_valid), .ready(request_ready && skew_room), .offset(line_offset)
    );

    reg         request_valid;
    reg  [31:0] request_offset;
    reg  [19:0] request_extent;
    wire        request_taken;

    assign request_ready = !request_valid;

    always @(posedge clk) begin
        if (request_ready) begin
            request_valid  <= (line_valid && skew_room) || video_request;
            request_offset <= is_video ? video_offset
                                       : {line_offset[31:4], is_words ? 4'd0 : line_offset[3:0]};
            request_extent <= is_video ? {12'd0, video_extent} : extent;
        end else if (request_taken) begin
            request_valid <= 1'b0;
        end
        if (clear) request_valid <= 1'b0;
    end

    qc_bursts #(.BUS_BYTES(BUS_BYTES), .EXTENT_BITS(20)) bursts (
        .clk(clk), .clear(clear), .region_base(region_base), .region_bytes(region_bytes),
        .line_valid(request_valid), .line_ready(request_taken),
        .line_offset(request_offset), .line_extent(request_extent),
        .burst_valid(burst_valid), .burst_ready(burst_ready),
        .burst_address(burst_address), .burst_length(burst_length), .out_of_region(out_of_region)
    );

    // Beats from DDR go to one of three readers.
    wire                   head_valid, crowded, unpack_takes, video_takes, whole_takes;
    wire [8*BUS_BYTES-1:0] head;

    qc_fifo #(.WIDTH(8 * BUS_BYTES), .DEPTH(32)) beats (
        .clk(clk), .clear(clear), .in_valid(beat_valid), .in_ready(), .in_data(beat_data),
        .out_valid(head_valid), .out_ready(unpack_takes || video_takes || whole_takes), .out_data(head),
        .empty(), .half_full(crowded)
    );

    assign room = !crowded;

    wire         address_valid, last_word, whole_valid;
    wire [127:0] whole_word;
    wire [4:0]   bank;
    wire [13:0]  index;
    wire         write_free = !write_valid || write_ready;
    wire         word_ready = address_valid && write_free;

    generate
        if (BUS_BYTES == 8) begin : two_beats
            reg [63:0] first_beat;
            reg        have_first;

            assign whole_word  = {head, first_beat};
            assign whole_valid = head_valid && have_first;
            assign whole_takes = is_words && head_valid && (!have_first || word_ready);

            always @(posedge clk) begin
                if (!have_first) first_beat <= head;
                if (whole_takes) have_first <= !have_first;
                if (clear) have_first <= 1'b0;
            end
        end else begin : one_beat
            assign whole_word  = head;
            assign whole_valid = head_valid;
            assign whole_takes = is_words && head_valid && word_ready;
        end
    endgenerate

    wire                    skew_valid, skew_taken, unpacked_valid, unpacked_last, pixels_crowded;
    wire [3:0]              skew;
    wire [8*PART_BYTES-1:0] unpacked;

    qc_fifo #(.WIDTH(4), .DEPTH(32)) skews (
        .clk(clk), .clear(clear),
        .in_valid(line_valid && request_ready && !is_words), .in_ready(skew_room), .in_data(line_offset[3:0]),
        .out_valid(skew_valid), .out_ready(skew_taken), .out_data(skew), .empty(), .half_full()
    );

    qc_unpack #(.BUS_BYTES(BUS_BYTES), .PART_BYTES(PART_BYTES)) unpack (
        .clk(clk), .clear(clear), .channels(channels),
        .line_valid(skew_valid), .line_ready(skew_taken), .line_skew(skew), .line_pixels(pixels),
        .beat_valid(head_valid), .beat_ready(unpack_takes), .beat_data(head),
        .pixel_valid(unpacked_valid), .pixel_ready(!pixels_crowded),
        .pixel_data(unpacked), .pixel_last(unpacked_last)
    );

    wire        video_busy, video_valid, video_last;
    wire [23:0] video_pixel;

    generate
        if (VIDEO != 0) begin : with_video
            qc_video #(.BUS_BYTES(BUS_BYTES)) video (
                .clk(clk), .clear(clear), .instruction(instruction), .start(start && is_video),
                .busy(video_busy),
                .request_valid(video_request), .request_ready(request_ready),
                .request_offset(video_offset), .request_extent(video_extent),
                .beat_valid(head_valid), .beat_ready(video_takes), .beat_data(head),
                .pixels_crowded(pixels_crowded), .pixel_valid(video_valid),
                .pixel_data(video_pixel), .pixel_last(video_last)
            );
        end else begin : without_video
            assign {video_busy, video_request, video_takes, video_valid, video_last} = 5'd0;
            assign {video_offset, video_extent, video_pixel} = 64'd0;
        end
    endgenerate

    // Pixels and table entries queue here, which keeps the banks' stalls away from the readers above.
    localparam PIXEL_BITS = PAIRS != 0 ? 48 : 32;

    wire                  pixel_valid, pixel_last, window_takes;
    wire [PIXEL_BITS-1:0] pixel;

    qc_fifo #(.WIDTH(PIXEL_BITS + 1), .DEPTH(32)) queued (
        .clk(clk), .clear(clear), .in_valid((unpacked_valid && !pixels_crowded) || video_valid), .in_ready(),
        .in_data({is_video ? video_last : unpacked_last, unpacked[PIXEL_BITS-1:24],
                  is_video ? video_pixel : unpacked[23:0]}),
        .out_valid(pixel_valid), .out_ready(is_table ? table_free : window_takes), .out_data({pixel_last, pixel}),
        .empty(), .half_full(pixels_crowded)
    );

    // Words into feature memory.
    reg          sliding, written;
    wire         window_valid;
    wire [127:0] window_word;

    qc_window #(.PAIRS(PAIRS)) window (
        .clk(clk), .enable(sliding), .instruction(instruction[511:0]), .paired(paired),
        .pixel_valid(pixel_valid), .pixel_ready(window_takes), .pixel_last(pixel_last),
        .pixel_data({pixel[PIXEL_BITS-1 -: 16], pixel[31:0]}),
        .word_valid(window_valid), .word_ready(word_ready), .word_data(window_word)
    );

    wire word_valid = is_words ? whole_valid : window_valid;
    wire finishing  = word_valid && word_ready && last_word;

    qc_transfer_words #(.LANES(LANES)) addresses (
        .clk(clk), .clear(clear), .start(start && !is_table), .instruction(instruction[511:0]),
        .valid(address_valid), .ready(word_valid && write_free),
        .bank(bank), .index(index), .last(last_word)
    );

    wire lingering = video_busy || write_valid;

    always @(posedge clk) begin
        if (write_free) begin
            write_valid <= word_valid && address_valid;
            write_bank  <= bank;
            write_index <= index;
            write_data  <= is_words ? whole_word : window_word;
        end

        table_write <= is_table && pixel_valid && table_free;
        table_data  <= pixel[31:0];
        if (table_write) table_address <= table_address + 1'b1;
        if (start) table_address <= {instruction[`QC_LOAD_TABLE_SLOT], 9'd0};

        if (start) sliding <= is_pixels || is_video;
        if (finishing) sliding <= 1'b0;
        written <= finishing || (table_write && &table_address[8:0]) || (written && lingering);
        done    <= written && !lingering;
        fault   <= out_of_region ? `QC_FAULT_OUT_OF_REGION : bus_error ? `QC_FAULT_BUS_ERROR : `QC_FAULT_NONE;
        if (clear) begin
            {write_valid, sliding, written, done} <= 4'd0;
            fault <= `QC_FAULT_NONE;
        end
    end
endmodule

`default_nettype wire
