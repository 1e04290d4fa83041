// The overlay: four engines around the feature memory and the weight queue.
//
// `clk2x` is twice `clk`, with aligned rising edges. `rst` is synchronous to `clk`.
//
// Each m_axi_* vector holds four AXI3 masters, port 0 in the low bits, for HP0 to HP3. Bursts are INCR, at
// the full bus width, and never cross a 128-byte boundary. Ports 0 and 2 read weights, port 1 reads maps
// and port 3 reads instructions; ports 1 and 3 also write maps.
`default_nettype none
`include "qc_isa.vh"

module qc_overlay #(
    parameter TARGET_CODE   = 32'h7010,
    parameter LANES         = 1,
    parameter BANK_WORDS    = 4096,
    parameter WEIGHT_ROWS   = 512,
    parameter BUS_BYTES     = 8,
    parameter PROFILE_SLOTS = 256,
    parameter VIDEO         = 0
) (
    input  wire                    clk,
    input  wire                    clk2x,
    input  wire                    rst,
    output wire                    irq,

    input  wire [11:0]             s_axi_awaddr,
    input  wire                    s_axi_awvalid,
    output wire                    s_axi_awready,
    input  wire [31:0]             s_axi_wdata,
    input  wire                    s_axi_wvalid,
    output wire                    s_axi_wready,
    output wire [1:0]              s_axi_bresp,
    output wire                    s_axi_bvalid,
    input  wire                    s_axi_bready,
    input  wire [11:0]             s_axi_araddr,
    input  wire                    s_axi_arvalid,
    output wire                    s_axi_arready,
    output wire [31:0]             s_axi_rdata,
    output wire [1:0]              s_axi_rresp,
    output wire                    s_axi_rvalid,
    input  wire                    s_axi_rready,

    output wire [23:0]             m_axi_arid,
    output wire [127:0]            m_axi_araddr,
    output wire [15:0]             m_axi_arlen,
    output wire [3:0]              m_axi_arvalid,
    input  wire [3:0]              m_axi_arready,
    input  wire [23:0]             m_axi_rid,
    input  wire [32*BUS_BYTES-1:0] m_axi_rdata,
    input  wire [7:0]              m_axi_rresp,
    input  wire [3:0]              m_axi_rlast,
    input  wire [3:0]              m_axi_rvalid,
    output wire [3:0]              m_axi_rready,

    output wire [23:0]             m_axi_awid,     // also WID
    output wire [127:0]            m_axi_awaddr,
    output wire [15:0]             m_axi_awlen,
    output wire [3:0]              m_axi_awvalid,
    input  wire [3:0]              m_axi_awready,
    output wire [32*BUS_BYTES-1:0] m_axi_wdata,    // every byte is written: tie WSTRB high
    output wire [3:0]              m_axi_wlast,
    output wire [3:0]              m_axi_wvalid,
    input  wire [3:0]              m_axi_wready,
    input  wire [23:0]             m_axi_bid,
    input  wire [7:0]              m_axi_bresp,
    input  wire [3:0]              m_axi_bvalid,
    output wire [3:0]              m_axi_bready
);
    localparam BUS = 8 * BUS_BYTES;
    localparam [31:0] GEOMETRY = LANES | BANK_WORDS / 1024 << 8 | WEIGHT_ROWS / 16 << 16 | VIDEO << 31;

    generate
        if (LANES % 2 != 1 || LANES > 27 || BANK_WORDS % 1024 != 0 || BANK_WORDS > 16384
            || WEIGHT_ROWS != 1 << $clog2(WEIGHT_ROWS) || WEIGHT_ROWS > 2048
            || PROFILE_SLOTS != 1 << $clog2(PROFILE_SLOTS) || PROFILE_SLOTS > 1024
            || (BUS_BYTES != 8 && BUS_BYTES != 16)) begin : check
            qc_overlay_has_illegal_parameters stop ();
        end
    endgenerate

    // Control.
    wire         awake, clear, start, interrupt_enable;
    wire [2:0]   control, status, error_code;
    wire [5:0]   epoch;
    wire [12:0]  profile_index;
    wire [31:0]  timeout_cycles, error_address, cycles, profile_data;
    wire [31:5]  segment_offset, segment_bytes;
    wire [119:0] region_bases;
    wire [159:0] region_sizes;

    assign s_axi_bresp = 2'd0;
    assign s_axi_rresp = 2'd0;

    qc_registers #(.TARGET(TARGET_CODE), .GEOMETRY(GEOMETRY)) registers (
        .clk(clk), .rst(rst), .awake(awake),
        .awaddr(s_axi_awaddr), .awvalid(s_axi_awvalid), .awready(s_axi_awready),
        .wdata(s_axi_wdata), .wvalid(s_axi_wvalid), .wready(s_axi_wready),
        .bvalid(s_axi_bvalid), .bready(s_axi_bready),
        .araddr(s_axi_araddr), .arvalid(s_axi_arvalid), .arready(s_axi_arready),
        .rdata(s_axi_rdata), .rvalid(s_axi_rvalid), .rready(s_axi_rready),
        .control(control), .interrupt_enable(interrupt_enable), .timeout_cycles(timeout_cycles),
        .segment_offset(segment_offset), .segment_bytes(segment_bytes), .profile_index(profile_index),
        .region_bases(region_bases), .region_sizes(region_sizes),
        .status(status), .error_code(error_code), .error_address(error_address), .cycles(cycles),
        .profile_data(profile_data)
    );

    // The AXI masters.
    wire [3:0]       read_burst_valid, read_burst_ready, read_room, beat_valid, read_error;
    wire [127:0]     read_burst_address;
    wire [15:0]      read_burst_length;
    wire [4*BUS-1:0] beat_data;
    wire [1:0]       write_burst_valid, write_word_valid, write_room, write_idle, write_progress, write_error;
    wire [31:0]      write_burst_address;
    wire [3:0]       write_burst_length;
    wire             write_word_last;
    wire [127:0]     store_data;

    genvar p;
    generate
        for (p = 0; p < 4; p = p + 1) begin : port
            qc_axi_read #(.BUS_BYTES(BUS_BYTES)) reader (
                .clk(clk), .rst(rst), .clear(clear), .epoch(epoch),
                .burst_valid(read_burst_valid[p]), .burst_ready(read_burst_ready[p]),
                .burst_address(read_burst_address[32*p +: 32]), .burst_length(read_burst_length[4*p +: 4]),
                .room(read_room[p]), .beat_valid(beat_valid[p]), .beat_data(beat_data[BUS*p +: BUS]),
                .bus_error(read_error[p]),
                .arid(m_axi_arid[6*p +: 6]), .araddr(m_axi_araddr[32*p +: 32]), .arlen(m_axi_arlen[4*p +: 4]),
                .arvalid(m_axi_arvalid[p]), .arready(m_axi_arready[p]),
                .rid(m_axi_rid[6*p +: 6]), .rdata(m_axi_rdata[BUS*p +: BUS]), .rresp(m_axi_rresp[2*p +: 2]),
                .rvalid(m_axi_rvalid[p]), .rready(m_axi_rready[p])
            );

            if (p % 2 == 1) begin : writes
                qc_axi_write #(.BUS_BYTES(BUS_BYTES)) writer (
                    .clk(clk), .rst(rst), .clear(clear), .forget(start), .epoch(epoch),
                    .burst_valid(write_burst_valid[p/2]), .burst_address(write_burst_address),
                    .burst_length(write_burst_length), .word_valid(write_word_valid[p/2]),
                    .word_last(write_word_last), .word_data(store_data), .room(write_room[p/2]),
                    .idle(write_idle[p/2]), .progress(write_progress[p/2]), .bus_error(write_error[p/2]),
                    .awid(m_axi_awid[6*p +: 6]), .awaddr(m_axi_awaddr[32*p +: 32]),
                    .awlen(m_axi_awlen[4*p +: 4]), .awvalid(m_axi_awvalid[p]), .awready(m_axi_awready[p]),
                    .wdata(m_axi_wdata[BUS*p +: BUS]), .wlast(m_axi_wlast[p]),
                    .wvalid(m_axi_wvalid[p]), .wready(m_axi_wready[p]),
                    .bid(m_axi_bid[6*p +: 6]), .bresp(m_axi_bresp[2*p +: 2]),
                    .bvalid(m_axi_bvalid[p]), .bready(m_axi_bready[p])
                );
            end else begin : never_writes
                assign {m_axi_awid[6*p +: 6], m_axi_awaddr[32*p +: 32], m_axi_awlen[4*p +: 4]} = 42'd0;
                assign {m_axi_awvalid[p], m_axi_wlast[p], m_axi_wvalid[p], m_axi_bready[p]} = 4'b0001;
                assign m_axi_wdata[BUS*p +: BUS] = 0;
            end
        end
    endgenerate

    // Instructions.
    localparam WEIGHTS = `QC_ENGINE_WEIGHTS, LOAD = `QC_ENGINE_LOAD;
    localparam COMPUTE = `QC_ENGINE_COMPUTE, STORE = `QC_ENGINE_STORE;

    wire [3:0]  queue_valid, queue_ready, engine_start, engine_running, engine_done, engine_idle;
    wire        queue_last, fetched;
    wire [63:0] queue_data;
    wire [2:0]  fetch_fault, weights_fault, load_fault, store_fault;
    wire [31:0] fetch_address;
    wire [71:0] finished;

    qc_fetch #(.BUS_BYTES(BUS_BYTES), .VIDEO(VIDEO)) fetch (
        .clk(clk), .clear(clear), .start(start),
        .region_base(region_bases[24*`QC_REGION_PROGRAM +: 24]),
        .region_bytes(region_sizes[32*`QC_REGION_PROGRAM +: 32]),
        .segment_offset(segment_offset), .segment_bytes(segment_bytes),
        .burst_valid(read_burst_valid[3]), .burst_ready(read_burst_ready[3]),
        .burst_address(read_burst_address[127:96]), .burst_length(read_burst_length[15:12]),
        .room(read_room[3]), .beat_valid(beat_valid[3]), .beat_data(beat_data[3*BUS +: BUS]),
        .bus_error(read_error[3]),
        .queue_valid(queue_valid), .queue_ready(queue_ready), .queue_last(queue_last), .queue_data(queue_data),
        .done(fetched), .fault(fetch_fault), .address(fetch_address)
    );

    genvar e;
    generate
        for (e = 0; e < 4; e = e + 1) begin : engine
            localparam BEATS = e == WEIGHTS ? 4 : e == STORE ? 8 : 16;
            localparam BYTES = e == WEIGHTS ? `QC_QUEUE_BYTES_WEIGHTS : e == LOAD ? `QC_QUEUE_BYTES_LOAD
                             : e == COMPUTE ? `QC_QUEUE_BYTES_COMPUTE : `QC_QUEUE_BYTES_STORE;

            wire [64*BEATS-1:0] instruction;
            wire [31:0]         address = instruction[`QC_INSTRUCTION_ADDRESS];

            qc_queue #(.QUEUE_BYTES(BYTES), .BEATS(BEATS)) queue (
                .clk(clk), .clear(clear),
                .beat_valid(queue_valid[e]), .beat_ready(queue_ready[e]),
                .beat_last(queue_last), .beat_data(queue_data),
                .loads_done(finished[18*LOAD +: 18]), .computes_done(finished[18*COMPUTE +: 18]),
                .stores_done(finished[18*STORE +: 18]),
                .instruction(instruction), .start(engine_start[e]), .running(engine_running[e]),
                .done(engine_done[e]), .finished(finished[18*e +: 18]), .idle(engine_idle[e])
            );
        end
    endgenerate

    // The engines.
    localparam HALF_ROW_LENGTH = 128 / BUS_BYTES - 1;

    wire          row_burst_valid;
    wire [31:8]   row_burst;
    wire [12:0]   weights_head, weights_tail, weights_row;
    wire [2047:0] weights_data;

    assign {read_burst_valid[2], read_burst_valid[0]}            = {2{row_burst_valid}};
    assign {read_burst_address[95:64], read_burst_address[31:0]} = {row_burst, 8'h80, row_burst, 8'h00};
    assign {read_burst_length[11:8], read_burst_length[3:0]}     = {2{HALF_ROW_LENGTH[3:0]}};
    assign {read_room[2], read_room[0]}                          = 2'b11;

    qc_weights #(.WEIGHT_ROWS(WEIGHT_ROWS), .BUS_BYTES(BUS_BYTES)) weights (
        .clk(clk), .clear(clear), .instruction(engine[WEIGHTS].instruction),
        .start(engine_start[WEIGHTS]), .done(engine_done[WEIGHTS]), .fault(weights_fault),
        .region_base(region_bases[24*`QC_REGION_WEIGHTS +: 24]),
        .region_bytes(region_sizes[32*`QC_REGION_WEIGHTS +: 32]),
        .burst_valid(row_burst_valid), .burst_ready({read_burst_ready[2], read_burst_ready[0]}),
        .burst_row(row_burst), .beat_valid({beat_valid[2], beat_valid[0]}),
        .beat_data({beat_data[2*BUS +: BUS], beat_data[0 +: BUS]}), .bus_error(read_error[2] || read_error[0]),
        .head(weights_head), .tail(weights_tail), .read_row(weights_row), .row(weights_data)
    );

    wire         load_valid, load_ready, store_valid, store_ready, table_free, table_write;
    wire [4:0]   load_bank, store_bank;
    wire [13:0]  load_index, store_index;
    wire [127:0] load_data;
    wire [9:0]   table_address;
    wire [31:0]  table_data;

    qc_load #(.LANES(LANES), .BUS_BYTES(BUS_BYTES), .VIDEO(VIDEO)) load (
        .clk(clk), .clear(clear), .instruction(engine[LOAD].instruction),
        .start(engine_start[LOAD]), .done(engine_done[LOAD]), .fault(load_fault),
        .region_bases(region_bases), .region_sizes(region_sizes),
        .burst_valid(read_burst_valid[1]), .burst_ready(read_burst_ready[1]),
        .burst_address(read_burst_address[63:32]), .burst_length(read_burst_length[7:4]),
        .room(read_room[1]), .beat_valid(beat_valid[1]), .beat_data(beat_data[BUS +: BUS]),
        .bus_error(read_error[1]),
        .write_valid(load_valid), .write_ready(load_ready), .write_bank(load_bank), .write_index(load_index),
        .write_data(load_data), .table_free(table_free),
        .table_write(table_write), .table_address(table_address), .table_data(table_data)
    );

    qc_store #(.LANES(LANES), .BUS_BYTES(BUS_BYTES)) store (
        .clk(clk), .clear(clear), .instruction(engine[STORE].instruction),
        .start(engine_start[STORE]), .done(engine_done[STORE]), .fault(store_fault),
        .region_bases(region_bases), .region_sizes(region_sizes),
        .read_valid(store_valid), .read_ready(store_ready), .read_bank(store_bank), .read_index(store_index),
        .burst_valid(write_burst_valid), .burst_address(write_burst_address), .burst_length(write_burst_length),
        .word_valid(write_word_valid), .word_last(write_word_last),
        .port_room(write_room), .port_idle(write_idle), .bus_error(|write_error)
    );

    wire                 result_valid, multiplied, waited_for_weights, waited_for_banks, profiling;
    wire [LANES-1:0]     read_take, result_write;
    wire [5*LANES-1:0]   read_bank, result_lane;
    wire [14*LANES-1:0]  read_index, result_index;
    wire [128*LANES-1:0] read_data, result_data;
    wire [31:0]          checksum;
    wire [1023:0]        conv = engine[COMPUTE].instruction;

    qc_compute #(.LANES(LANES)) compute (
        .clk(clk), .clk2x(clk2x), .clear(clear), .instruction(conv),
        .start(engine_start[COMPUTE]), .done(engine_done[COMPUTE]),
        .weights_head(weights_head), .weights_tail(weights_tail), .weights_row(weights_row),
        .weights(weights_data), .table_free(table_free),
        .table_write(table_write), .table_address(table_address), .table_data(table_data),
        .read_index(read_index), .read_take(read_take), .read_bank(read_bank), .read_data(read_data),
        .result_valid(result_valid), .result_write(result_write), .result_index(result_index),
        .result_lane(result_lane), .result_data(result_data),
        .multiplied(multiplied), .waited_for_weights(waited_for_weights), .waited_for_banks(waited_for_banks),
        .checksum(checksum)
    );

    qc_features #(.LANES(LANES), .BANK_WORDS(BANK_WORDS)) features (
        .clk(clk), .read_index(read_index), .read_take(read_take), .read_bank(read_bank), .read_data(read_data),
        .result_valid(result_valid), .result_write(result_write), .result_index(result_index),
        .result_lane(result_lane), .result_data(result_data),
        .load_valid(load_valid), .load_ready(load_ready), .load_bank(load_bank), .load_index(load_index),
        .load_data(load_data), .store_valid(store_valid), .store_ready(store_ready), .store_bank(store_bank),
        .store_index(store_index), .store_data(store_data)
    );

    qc_profile #(.SLOTS(PROFILE_SLOTS)) profile (
        .clk(clk), .clear(clear), .multiplied(multiplied), .waited_for_tokens(!engine_running[COMPUTE]),
        .waited_for_weights(waited_for_weights), .waited_for_banks(waited_for_banks), .checksum(checksum),
        .conv_done(engine_done[COMPUTE]), .conv_slot(conv[`QC_CONV_PROFILE_SLOT]), .busy(profiling),
        .read_index(profile_index), .read_data(profile_data)
    );

    qc_supervisor supervisor (
        .clk(clk), .rst(rst), .control(control), .interrupt_enable(interrupt_enable),
        .timeout_cycles(timeout_cycles), .status(status), .error_code(error_code),
        .error_address(error_address), .cycles(cycles), .irq(irq), .awake(awake),
        .clear(clear), .start(start), .epoch(epoch),
        .all_done(fetched && &engine_idle && !profiling), .writes_drained(&write_idle),
        .progress(|{beat_valid, write_progress, engine_done, multiplied, load_valid && load_ready}),
        .faults({fetch_fault, weights_fault, `QC_FAULT_NONE, store_fault, load_fault}),
        .addresses({fetch_address, engine[WEIGHTS].address, engine[COMPUTE].address, engine[STORE].address,
                    engine[LOAD].address}),
        .running({engine_running[WEIGHTS], engine_running[COMPUTE], engine_running[STORE], engine_running[LOAD]})
    );
endmodule

`default_nettype wire
