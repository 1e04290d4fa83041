// `qc_axi_read` keeps AXI's handshake rules whatever its client and the slave do, `clear` included. It
// asks for exactly the bursts that it is given, and passes on exactly the good beats of this epoch.
`default_nettype none

module axi_read_proof (
    input  wire        clk,
    input  wire        any_rst, clear, burst_valid, room, arready, rvalid,
    input  wire [5:0]  epoch, rid,
    input  wire [31:0] burst_address,
    input  wire [3:0]  burst_length,
    input  wire [63:0] rdata,
    input  wire [1:0]  rresp,
    output wire        broken,
    output wire        reached
);
    reg         started = 1'b0;
    reg         owed, good_beat, bad_beat;
    reg  [41:0] request;
    reg  [63:0] data;
    wire        burst_ready, beat_valid, bus_error, arvalid, rready;
    wire [5:0]  arid;
    wire [31:0] araddr;
    wire [3:0]  arlen;
    wire [63:0] beat_data;

    wire rst      = any_rst || !started;
    wire accepted = burst_valid && burst_ready && !clear;
    wire beat     = rvalid && rready && rid == epoch && !clear;

    qc_axi_read #(.BUS_BYTES(8)) master (.*);

    always @(posedge clk) begin
        started <= 1'b1;
        owed    <= !rst && (accepted || (owed && !arready));
        if (accepted) request <= {epoch, burst_address, burst_length};
        {good_beat, bad_beat, data} <= {beat && rresp < 2, beat && rresp >= 2, rdata};
    end

    assign broken = started && (
           arvalid != owed
        || (owed && (burst_ready || {arid, araddr, arlen} != request))
        || {beat_valid, bus_error} != {good_beat, bad_beat}
        || (beat_valid && beat_data != data));
    assign reached = started && arvalid && beat_valid && clear;
endmodule
