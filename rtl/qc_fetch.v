// Reads a segment from DDR and deals its instructions, 64 bits at a time, to the engines' queues.
`default_nettype none
`include "qc_isa.vh"

module qc_fetch #(
    parameter BUS_BYTES = 8,
    parameter VIDEO     = 0
) (
    input  wire                   clk,
    input  wire                   clear,
    input  wire                   start,

    input  wire [31:8]            region_base,
    input  wire [31:0]            region_bytes,
    input  wire [31:5]            segment_offset,
    input  wire [31:5]            segment_bytes,

    output wire                   burst_valid,
    input  wire                   burst_ready,
    output wire [31:0]            burst_address,
    output wire [3:0]             burst_length,
    output wire                   room,
    input  wire                   beat_valid,
    input  wire [8*BUS_BYTES-1:0] beat_data,
    input  wire                   bus_error,

    output reg  [3:0]             queue_valid,   // one-hot by engine
    input  wire [3:0]             queue_ready,
    output reg                    queue_last,
    output reg  [63:0]            queue_data,

    output reg                    done,
    output reg  [2:0]             fault,
    output reg  [31:0]            address        // of the instruction being dealt
);
    reg        request, started, at_end, in_instruction, bad_opcode;
    reg [31:3] position, end_position;
    reg [31:0] extent;
    reg [1:0]  engine;
    reg [3:0]  beats_left;

    wire                   out_of_region, crowded, head_valid, head_done;
    wire [8*BUS_BYTES-1:0] head;
    wire [63:0]            part;

    wire free = (queue_valid & ~queue_ready) == 4'd0;
    wire take = head_valid && free && !bad_opcode;

    qc_bursts #(.BUS_BYTES(BUS_BYTES)) bursts (
        .clk(clk), .clear(clear), .region_base(region_base), .region_bytes(region_bytes),
        .line_valid(request), .line_ready(), .line_offset({segment_offset, 5'd0}), .line_extent(extent),
        .burst_valid(burst_valid), .burst_ready(burst_ready),
        .burst_address(burst_address), .burst_length(burst_length), .out_of_region(out_of_region)
    );

    qc_fifo #(.WIDTH(8 * BUS_BYTES), .DEPTH(32)) beats (
        .clk(clk), .clear(clear), .in_valid(beat_valid), .in_ready(), .in_data(beat_data),
        .out_valid(head_valid), .out_ready(take && head_done), .out_data(head),
        .empty(), .half_full(crowded)
    );

    assign room = !crowded;

    generate
        if (BUS_BYTES == 8) begin : one_part
            assign part      = head;
            assign head_done = 1'b1;
        end else begin : two_parts
            assign part      = position[3] ? head[127:64] : head[63:0];
            assign head_done = position[3];
        end
    endgenerate

    reg       known;
    reg [5:0] shape;
    always @* begin
        known = 1'b1;
        case (part[7:0])
            `QC_OP_WEIGHTS:     shape = `QC_SHAPE_WEIGHTS;
            `QC_OP_LOAD:        shape = `QC_SHAPE_LOAD;
            `QC_OP_STORE:       shape = `QC_SHAPE_STORE;
            `QC_OP_LOAD_PIXELS: shape = `QC_SHAPE_LOAD_PIXELS;
            `QC_OP_LOAD_TABLE:  shape = `QC_SHAPE_LOAD_TABLE;
            `QC_OP_CONV:        shape = `QC_SHAPE_CONV;
            `QC_OP_LOAD_VIDEO:  {known, shape} = {VIDEO != 0, `QC_SHAPE_LOAD_VIDEO};
            default:            {known, shape} = 7'd0;
        endcase
    end

    always @(posedge clk) begin
        extent       <= {segment_bytes - 1'b1, 5'h1f};
        end_position <= {segment_offset + segment_bytes, 2'd0};
        request      <= start && segment_bytes != 0;
        at_end       <= started && position == end_position;

        if (free) queue_valid <= 4'd0;
        if (take) begin
            position   <= position + 1'b1;
            queue_data <= part;
            if (in_instruction) begin
                queue_valid    <= 4'd1 << engine;
                queue_last     <= beats_left == 4'd1;
                in_instruction <= beats_left != 4'd1;
                beats_left     <= beats_left - 1'b1;
            end else begin
                queue_valid          <= {3'd0, known} << shape[5:4];
                queue_last           <= 1'b0;
                in_instruction       <= 1'b1;
                {engine, beats_left} <= shape;
                bad_opcode           <= !known;
                address              <= {position, 3'd0};
            end
        end
        if (start) begin
            started  <= 1'b1;
            position <= {segment_offset, 2'd0};
            address  <= {segment_offset, 5'd0};
        end

        done  <= at_end && !in_instruction && queue_valid == 4'd0;
        fault <= out_of_region                            ? `QC_FAULT_OUT_OF_REGION
               : bus_error                                ? `QC_FAULT_BUS_ERROR
               : bad_opcode || (at_end && in_instruction) ? `QC_FAULT_BAD_OPCODE : `QC_FAULT_NONE;

        if (clear) begin
            {request, started, at_end, in_instruction, bad_opcode, done} <= 6'd0;
            queue_valid <= 4'd0;
            fault       <= `QC_FAULT_NONE;
        end
    end
endmodule

`default_nettype wire
