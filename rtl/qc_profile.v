// Counts what the compute engine does, and adds the counts to a slot of memory when each Conv is done.
`default_nettype none
`include "qc_isa.vh"

module qc_profile #(
    parameter SLOTS = 256
) (
    input  wire        clk,
    input  wire        clear,

    input  wire        multiplied,
    input  wire        waited_for_tokens,
    input  wire        waited_for_weights,
    input  wire        waited_for_banks,
    input  wire [31:0] checksum,
    input  wire        conv_done,
    input  wire [9:0]  conv_slot,
    output wire        busy,

    input  wire [12:0] read_index,
    output reg  [31:0] read_data      // three cycles later
);
    localparam BITS = $clog2(SLOTS) + 3;

    (* ram_style = "block", no_rw_check *) reg [31:0] memory [0:8*SLOTS-1];

    integer i;
    initial for (i = 0; i < 8 * SLOTS; i = i + 1) memory[i] = 32'd0;

    // One counter is taken in each cycle. The checksum is last, which lets its adder tree empty.
    reg [5:0]      taking;
    reg [4:1]      adding;
    reg [12:0]     place;
    reg [BITS-1:0] place_1, place_2, place_3, place_4;
    reg [31:0]     count_1, stored_2, total_4;
    wire [31:0]    count_3;

    wire [31:0] increments [0:5];
    wire [31:0] counts [0:5];

    assign increments[`QC_COUNTER_CYCLES]      = 32'd1;
    assign increments[`QC_COUNTER_STEPS]       = {31'd0, multiplied};
    assign increments[`QC_COUNTER_TOKEN_WAIT]  = {31'd0, waited_for_tokens};
    assign increments[`QC_COUNTER_WEIGHT_WAIT] = {31'd0, waited_for_weights};
    assign increments[`QC_COUNTER_BANK_WAIT]   = {31'd0, waited_for_banks};
    assign increments[`QC_COUNTER_CHECKSUM]    = checksum;

    genvar n;
    generate
        for (n = 0; n < 6; n = n + 1) begin : counter
            reg [31:0] count;

            assign counts[n] = count;

            always @(posedge clk) begin
                count <= count + increments[n];
                if (taking[n]) count <= {31'd0, increments[n][0]};
                if (clear) count <= 32'd0;
            end
        end
    endgenerate

    qc_delay #(.WIDTH(32), .CYCLES(2)) count_delay (.clk(clk), .enable(1'b1), .in(count_1), .out(count_3));

    assign busy = taking != 0 || adding != 0;

    always @(posedge clk) begin
        taking <= {taking[4:0], conv_done && !clear};
        adding <= {adding[3:1], taking != 0};
        place  <= conv_done ? {conv_slot, 3'd0} : {place[12:3], place[2:0] + 3'd1};

        place_1 <= taking != 0 ? place[BITS-1:0] : read_index[BITS-1:0];
        count_1 <= counts[place[2:0]];
        {place_4, place_3, place_2} <= {place_3, place_2, place_1};
        read_data <= stored_2;
        total_4   <= read_data + count_3;
    end

    always @(posedge clk) begin
        if (adding[4]) memory[place_4] <= total_4;
        stored_2 <= memory[place_1];
    end
endmodule

`default_nettype wire
