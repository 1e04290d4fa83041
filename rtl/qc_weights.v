// The weights engine and the queue that it fills. Two ports each fetch one half of every row.
//
// Row numbers count up through a segment, modulo 2**13; their low bits address the memory.
`default_nettype none
`include "qc_isa.vh"

module qc_weights #(
    parameter WEIGHT_ROWS = 512,
    parameter BUS_BYTES   = 8
) (
    input  wire                    clk,
    input  wire                    clear,

    input  wire [255:0]            instruction,
    input  wire                    start,
    output reg                     done,
    output reg  [2:0]              fault,

    input  wire [31:8]             region_base,
    input  wire [31:0]             region_bytes,

    output reg                     burst_valid,    // to both ports at once
    input  wire [1:0]              burst_ready,
    output reg  [31:8]             burst_row,
    input  wire [1:0]              beat_valid,
    input  wire [16*BUS_BYTES-1:0] beat_data,
    input  wire                    bus_error,

    output reg  [12:0]             head,           // the first row that has not arrived
    input  wire [12:0]             tail,           // the first row that is still needed
    input  wire [12:0]             read_row,
    output reg  [2047:0]           row             // two cycles after `read_row`
);
    localparam ROW_BITS  = $clog2(WEIGHT_ROWS);
    localparam BEATS     = 128 / BUS_BYTES;
    localparam BEAT_BITS = $clog2(BEATS);
    localparam WIDTH     = 8 * BUS_BYTES;
    localparam [2:0] IDLE = 0, COMPARE = 1, DECIDE = 2, ASK = 3, ASKING = 4, PAUSE = 5, ARRIVE = 6;

    wire [31:0] offset = instruction[`QC_WEIGHTS_OFFSET];

    reg [2:0]  state;
    reg [24:0] last_row;
    reg [23:0] next_row;
    reg [12:0] asked;
    reg        fits, has_room, was_last;

    wire [12:0] claimed = asked - tail;
    wire [1:0]  ahead;

    always @(posedge clk) begin
        last_row    <= {1'b0, offset[31:8]} + {1'b0, instruction[`QC_WEIGHTS_ROWS]};
        fits        <= last_row < {1'b0, region_bytes[31:8]};
        has_room    <= claimed[12:ROW_BITS] == 0;
        burst_row   <= region_base + next_row;
        was_last    <= next_row == last_row[23:0];
        burst_valid <= 1'b0;
        done        <= 1'b0;
        case (state)
            IDLE: begin
                next_row <= offset[31:8];
                if (start) state <= COMPARE;
            end
            COMPARE: state <= DECIDE;
            DECIDE:  if (fits) state <= ASK; else fault <= `QC_FAULT_OUT_OF_REGION;
            ASK: if (has_room && &burst_ready) begin
                burst_valid <= 1'b1;
                asked       <= asked + 1'b1;
                state       <= ASKING;
            end
            ASKING: begin
                next_row <= next_row + 1'b1;
                state    <= was_last ? ARRIVE : PAUSE;
            end
            PAUSE: state <= ASK;
            default: if (head == asked) begin
                done  <= 1'b1;
                state <= IDLE;
            end
        endcase
        if (bus_error) fault <= `QC_FAULT_BUS_ERROR;
        if (&ahead) head <= head + 1'b1;

        if (clear) begin
            state       <= IDLE;
            asked       <= 13'd0;
            head        <= 13'd0;
            burst_valid <= 1'b0;
            fault       <= `QC_FAULT_NONE;
        end
    end

    genvar h, b;
    generate
        for (h = 0; h < 2; h = h + 1) begin : half
            reg [12:0]          filling;
            reg [BEAT_BITS-1:0] beat;

            assign ahead[h] = filling != head;

            always @(posedge clk) begin
                if (beat_valid[h]) {filling, beat} <= {filling, beat} + 1'b1;
                if (clear) {filling, beat} <= 0;
            end

            for (b = 0; b < BEATS; b = b + 1) begin : column
                (* ram_style = "block", no_rw_check *) reg [WIDTH-1:0] memory [0:WEIGHT_ROWS-1];
                reg [WIDTH-1:0] part;

                always @(posedge clk) begin
                    if (beat_valid[h] && beat == b)
                        memory[filling[ROW_BITS-1:0]] <= beat_data[WIDTH*h +: WIDTH];
                    part <= memory[read_row[ROW_BITS-1:0]];
                    row[1024*h + WIDTH*b +: WIDTH] <= part;
                end
            end
        end
    endgenerate
endmodule

`default_nettype wire
