// Prints each rising edge of the two clocks and each change of the lock and the reset, with its time.

module clocks_bench;
    parameter VCO_MHZ = 1200, DIVIDE = 4;
    reg  ps_clk = 0, ps_resetn = 0;
    wire clk, clk2x, resetn;

    qc_board_clocks #(VCO_MHZ, DIVIDE) clocks (ps_clk, ps_resetn, clk, clk2x, resetn);

    always #(5 * `UNITS_PER_NS) ps_clk = !ps_clk;
    always @(posedge clk) if (resetn) $display("clk %0d", $time);
    always @(posedge clk2x) if (resetn) $display("clk2x %0d", $time);
    always @(posedge clocks.locked) $display("locked %0d", $time);
    always @(posedge resetn) $display("running %0d", $time);
    always @(negedge resetn) if ($time > 0) $display("reset %0d", $time);
    always @(posedge clocks.restart) release clocks.locked;

    initial begin
        #(100 * `UNITS_PER_NS) ps_resetn = 1;
        #(2000 * `UNITS_PER_NS) force clocks.locked = 0;  // lost until the MMCM is reset
        repeat (400) #(1000 * `UNITS_PER_NS);
        $finish;
    end
endmodule
