// The AXI4-Lite register file. Every address is answered, since a read that is not would hang the ARM.
`default_nettype none
`include "qc_isa.vh"

module qc_registers #(
    parameter [31:0] TARGET   = 0,
    parameter [31:0] GEOMETRY = 0
) (
    input  wire         clk,
    input  wire         rst,
    input  wire         awake,

    input  wire [11:0]  awaddr,
    input  wire         awvalid,
    output wire         awready,
    input  wire [31:0]  wdata,
    input  wire         wvalid,
    output wire         wready,
    output reg          bvalid,
    input  wire         bready,
    input  wire [11:0]  araddr,
    input  wire         arvalid,
    output reg          arready,
    output reg  [31:0]  rdata,
    output reg          rvalid,
    input  wire         rready,

    output reg  [2:0]   control,           // for one cycle
    output reg          interrupt_enable,
    output reg  [31:0]  timeout_cycles,
    output reg  [31:5]  segment_offset,
    output reg  [31:5]  segment_bytes,
    output reg  [12:0]  profile_index,
    output reg  [119:0] region_bases,
    output reg  [159:0] region_sizes,

    input  wire [2:0]   status,
    input  wire [2:0]   error_code,
    input  wire [31:0]  error_address,
    input  wire [31:0]  cycles,
    input  wire [31:0]  profile_data
);
    reg        accepting, writing;
    reg [11:0] write_address, read_address;
    reg [31:0] write_data, clock, chosen;
    reg [3:0]  reading;   // a read is slow enough to see all that the write before it caused

    assign awready = accepting;
    assign wready  = accepting;

    integer r;
    always @(posedge clk) begin
        accepting     <= awake && awvalid && wvalid && !accepting && !bvalid;
        writing       <= accepting;
        write_address <= {awaddr[11:2], 2'd0};
        write_data    <= wdata;
        bvalid        <= accepting || (bvalid && !bready);
        clock         <= clock + 1'b1;
        control       <= 3'd0;
        if (writing) begin
            case (write_address)
                `QC_REGISTER_CONTROL:          control          <= write_data[2:0];
                `QC_REGISTER_INTERRUPT_ENABLE: interrupt_enable <= write_data[0];
                `QC_REGISTER_TIMEOUT_CYCLES:   timeout_cycles   <= write_data;
                `QC_REGISTER_SEGMENT_OFFSET:   segment_offset   <= write_data[31:5];
                `QC_REGISTER_SEGMENT_BYTES:    segment_bytes    <= write_data[31:5];
                `QC_REGISTER_PROFILE_INDEX:    profile_index    <= write_data[12:0];
                default: ;
            endcase
            for (r = 0; r < 5; r = r + 1) begin
                if (write_address == `QC_REGISTER_REGION_BASE + {r[8:0], 3'd0})
                    region_bases[24*r +: 24] <= write_data[31:8];
                if (write_address == `QC_REGISTER_REGION_BYTES + {r[8:0], 3'd0})
                    region_sizes[32*r +: 32] <= write_data;
            end
        end

        arready <= awake && arvalid && !arready && reading == 0 && !rvalid;
        reading <= {reading[2:0], arready};
        rvalid  <= reading[3] || (rvalid && !rready);
        if (arready) read_address <= araddr;
        if (reading[3]) rdata <= read_address[11:7] == 0 ? chosen : 32'd0;

        if (rst) begin
            {accepting, writing, bvalid, arready, rvalid, interrupt_enable} <= 6'd0;
            {segment_offset, segment_bytes, profile_index} <= 0;
            reading        <= 4'd0;
            clock          <= 32'd0;
            timeout_cycles <= `QC_DEFAULT_TIMEOUT_CYCLES;
            region_bases   <= 120'd0;
            region_sizes   <= 160'd0;
        end
    end

    wire [11:0] asked = {5'd0, read_address[6:2], 2'd0};

    integer s;
    always @* begin
        case (asked)
            `QC_REGISTER_ID:               chosen = `QC_OVERLAY_ID;
            `QC_REGISTER_ISA_VERSION:      chosen = `QC_ISA_VERSION;
            `QC_REGISTER_TARGET:           chosen = TARGET;
            `QC_REGISTER_GEOMETRY:         chosen = GEOMETRY;
            `QC_REGISTER_STATUS:           chosen = {29'd0, status};
            `QC_REGISTER_INTERRUPT_ENABLE: chosen = {31'd0, interrupt_enable};
            `QC_REGISTER_TIMEOUT_CYCLES:   chosen = timeout_cycles;
            `QC_REGISTER_SEGMENT_OFFSET:   chosen = {segment_offset, 5'd0};
            `QC_REGISTER_SEGMENT_BYTES:    chosen = {segment_bytes, 5'd0};
            `QC_REGISTER_ERROR_CODE:       chosen = {29'd0, error_code};
            `QC_REGISTER_ERROR_ADDRESS:    chosen = error_address;
            `QC_REGISTER_CYCLES:           chosen = cycles;
            `QC_REGISTER_CLOCK:            chosen = clock;
            `QC_REGISTER_PROFILE_INDEX:    chosen = {19'd0, profile_index};
            `QC_REGISTER_PROFILE_DATA:     chosen = profile_data;
            default:                       chosen = 32'd0;
        endcase
        for (s = 0; s < 5; s = s + 1) begin
            if (asked == `QC_REGISTER_REGION_BASE + {s[8:0], 3'd0}) chosen = {region_bases[24*s +: 24], 8'd0};
            if (asked == `QC_REGISTER_REGION_BYTES + {s[8:0], 3'd0}) chosen = region_sizes[32*s +: 32];
        end
    end
endmodule

`default_nettype wire
