// Whatever line it is given, `qc_bursts` offers only bursts whose beats all start inside the region and stay
// in one run of 128 aligned bytes, so that none crosses 4 KB. An offer holds until it is taken. Offsets and
// sizes have 10 bits here, since the proof's time grows with their range.
`default_nettype none

module bursts_proof #(
    parameter BUS_BYTES = 8
) (
    input  wire        clk,
    input  wire        any_clear, line_valid, burst_ready,
    input  wire [9:0]  any_offset, any_extent,
    output wire        broken,
    output wire        reached
);
    reg         started = 1'b0;
    reg         offer_waits;
    reg  [35:0] offer_before;
    reg  [9:0]  any_size;       // for ever
    wire [31:0] line_offset = any_offset, line_extent = any_extent, region_bytes = any_size;
    wire [31:8] region_base = 24'd0;
    wire        clear = any_clear || !started;
    wire        line_ready, burst_valid, out_of_region;
    wire [31:0] burst_address;
    wire [3:0]  burst_length;

    qc_bursts #(.BUS_BYTES(BUS_BYTES)) bursts (.*);

    always @(posedge clk) begin
        started      <= 1'b1;
        any_size     <= any_size;
        offer_waits  <= burst_valid && !burst_ready && !clear;
        offer_before <= {burst_address, burst_length};
    end

    wire [8:0] last_beat = burst_address[6:0] + burst_length * BUS_BYTES;

    assign broken = started && (
           (offer_waits && (!burst_valid || {burst_address, burst_length} != offer_before))
        || (burst_valid && (last_beat >= 128 || {burst_address[31:7], last_beat[6:0]} >= region_bytes)));
    assign reached = started && burst_valid && burst_length == 5 && burst_address > 512;
endmodule
