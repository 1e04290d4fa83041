// The Verilated overlay between a register port and the memory model, as a library that rtl.py loads.
// rtl_build.py defines BUS_BYTES and the register addresses.
#include <memory>
#include <string>

#include "Vqc_overlay.h"
#include "Vqc_overlay___024root.h"
#include "memory.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif
#if VM_COVERAGE
#include "verilated_cov.h"
#endif

namespace {

constexpr int RESET_CYCLES = 16;
constexpr int REGISTER_WAIT_CYCLES = 128;
constexpr int ID_BITS = 6;

unsigned slice(unsigned vector, int index, int bits)
{
    return vector >> index * bits & ((1u << bits) - 1);
}

class Bench {
public:
    VerilatedContext context;
    std::unique_ptr<Vqc_overlay> top;
    Memory memory;
    uint64_t cycle = 0;
    std::string failure;  // the first one; nothing runs after it
    bool records_activity = false;
    std::vector<uint64_t> activity;  // pairs of a cycle and the engines that run from then on
#if VM_TRACE
    VerilatedVcdC waveform;
    uint64_t waveform_end_cycle = 0;
#endif

    explicit Bench(const Settings &settings) : memory(settings)
    {
        context.threads(1);
        context.randReset(2);  // registers and memories with no initial value start as noise
        context.randSeed(settings.seed % INT32_MAX + 1);
        context.traceEverOn(VM_TRACE);
        top = std::make_unique<Vqc_overlay>(&context);
        top->clk = top->clk2x = 0;
        top->s_axi_awvalid = top->s_axi_wvalid = top->s_axi_arvalid = 0;
        top->s_axi_bready = top->s_axi_rready = 0;
        top->rst = 1;
        drive_memory();
        top->eval();
        for (int count = 0; count < RESET_CYCLES; count++)
            tick();
        top->rst = 0;
        settle();
    }

    ~Bench() { top->final(); }

    uint64_t advance(uint64_t cycles)
    {
        uint64_t count = 0;
        for (bool rose = false; count < cycles && !rose; count++) {
            bool before = top->irq;
            tick();
            rose = top->irq && !before;
        }
        return count;
    }

    void write(uint32_t address, uint32_t value)
    {
        note_regions(address, value);
        top->s_axi_awaddr = address;
        top->s_axi_wdata = value;
        top->s_axi_awvalid = top->s_axi_wvalid = top->s_axi_bready = 1;
        for (int waited = 0;; waited++) {
            settle();
            bool answered = top->s_axi_bvalid;
            check_answer(address, waited, answered, top->s_axi_awvalid || top->s_axi_wvalid, top->s_axi_bresp);
            bool address_taken = top->s_axi_awready, data_taken = top->s_axi_wready;
            tick();
            top->s_axi_awvalid &= !address_taken;
            top->s_axi_wvalid &= !data_taken;
            if (answered)
                return;
        }
    }

    uint32_t read(uint32_t address)
    {
        top->s_axi_araddr = address;
        top->s_axi_arvalid = top->s_axi_rready = 1;
        for (int waited = 0;; waited++) {
            settle();
            bool answered = top->s_axi_rvalid, taken = top->s_axi_arready;
            uint32_t value = top->s_axi_rdata;
            check_answer(address, waited, answered, top->s_axi_arvalid, top->s_axi_rresp);
            tick();
            top->s_axi_arvalid &= !taken;
            if (!answered)
                continue;
            if (address == REGISTER_STATUS && value & STATUS_DONE && interrupted_early)
                fail("%s", "the overlay signalled DONE before DDR had acknowledged every write");
            return value;
        }
    }

private:
    Range programmed[REGIONS] = {};  // `end` holds the size until START
    bool interrupted_early = false;

    void check_answer(uint32_t address, int waited, bool answered, bool still_asking, unsigned resp) const
    {
        if (waited > REGISTER_WAIT_CYCLES)
            fail("register %#x does not answer", address);
        if (answered && (still_asking || resp != RESP_OKAY))
            fail("register %#x answers with an error, or before it is asked", address);
    }

    // The bench learns the regions from the driver's writes, and not from the design that it checks.
    void note_regions(uint32_t address, uint32_t value)
    {
        for (unsigned region = 0; region < REGIONS; region++) {
            if (address == REGISTER_REGION_BASE + 8 * region)
                programmed[region].start = value;
            if (address == REGISTER_REGION_BYTES + 8 * region)
                programmed[region].end = value;
        }
        if (address != REGISTER_CONTROL || !(value & CONTROL_START))
            return;
        memory.regions.clear();
        for (unsigned region = 0; region < REGIONS; region++) {
            const Range &range = programmed[region];
            memory.regions.push_back({range.start, range.start + range.end, bool(WRITABLE_REGIONS >> region & 1)});
        }
    }

    void settle() { top->eval(); }

    void edge(bool clk, bool clk2x, int quarter)
    {
        top->clk = clk;
        top->clk2x = clk2x;
        top->eval();
#if VM_TRACE
        if (cycle < waveform_end_cycle)
            waveform.dump((4 * cycle + quarter) * QUARTER_CYCLE_PS);
#endif
    }

    // Starts and ends just before a rising edge of both clocks, with every signal settled.
    void tick()
    {
        MasterSide masters[PORTS];
        sample_memory(masters);
        bool interrupting = top->irq;
        edge(1, 1, 0);
        if (!top->rst) {
            memory.clock(cycle, masters);
            drive_memory();
        }
        if (top->irq && !interrupting)
            interrupted_early = memory.writes_pending();
        uint64_t running = top->rootp->qc_overlay__DOT__engine_running;
        if (records_activity && running != (activity.empty() ? 0 : activity.back()))
            activity.insert(activity.end(), {cycle, running});
        edge(1, 0, 1);
        edge(0, 1, 2);
        edge(0, 0, 3);
        cycle++;
    }

    void sample_memory(MasterSide (&masters)[PORTS]) const
    {
        for (int port = 0; port < PORTS; port++) {
            MasterSide &master = masters[port];
            master.ar = {bool(slice(top->m_axi_arvalid, port, 1)), slice(top->m_axi_arid, port, ID_BITS),
                         slice(top->m_axi_arlen, port, 4) + 1, top->m_axi_araddr[port]};
            master.aw = {bool(slice(top->m_axi_awvalid, port, 1)), slice(top->m_axi_awid, port, ID_BITS),
                         slice(top->m_axi_awlen, port, 4) + 1, top->m_axi_awaddr[port]};
            master.w.valid = slice(top->m_axi_wvalid, port, 1);
            master.w.last = slice(top->m_axi_wlast, port, 1);
            std::memcpy(master.w.data, &top->m_axi_wdata[port * BUS_BYTES / 4], BUS_BYTES);
            master.rready = slice(top->m_axi_rready, port, 1);
            master.bready = slice(top->m_axi_bready, port, 1);
        }
    }

    void drive_memory()
    {
        auto pack = [this](int bits, auto field) {
            unsigned vector = 0;
            for (int port = 0; port < PORTS; port++)
                vector |= unsigned(field(memory.slave[port])) << port * bits;
            return vector;
        };
        top->m_axi_arready = pack(1, [](const SlaveSide &side) { return side.arready; });
        top->m_axi_awready = pack(1, [](const SlaveSide &side) { return side.awready; });
        top->m_axi_wready = pack(1, [](const SlaveSide &side) { return side.wready; });
        top->m_axi_rvalid = pack(1, [](const SlaveSide &side) { return side.r.valid; });
        top->m_axi_rlast = pack(1, [](const SlaveSide &side) { return side.r.last; });
        top->m_axi_rid = pack(ID_BITS, [](const SlaveSide &side) { return side.r.id; });
        top->m_axi_rresp = pack(2, [](const SlaveSide &side) { return side.r.resp; });
        top->m_axi_bvalid = pack(1, [](const SlaveSide &side) { return side.b.valid; });
        top->m_axi_bid = pack(ID_BITS, [](const SlaveSide &side) { return side.b.id; });
        top->m_axi_bresp = pack(2, [](const SlaveSide &side) { return side.b.resp; });
        for (int port = 0; port < PORTS; port++) {
            void *lane = &top->m_axi_rdata[port * BUS_BYTES / 4];
            if (memory.slave[port].r.valid)
                std::memcpy(lane, memory.slave[port].r.data, BUS_BYTES);
            else
                std::memset(lane, 0xDB, BUS_BYTES);
        }
    }
};

// No exception may cross into Python, which asks for `bench_failure` after each call.
template <typename Action> uint64_t guarded(Bench *bench, Action action)
{
    Verilated::threadContextp(&bench->context);
    try {
        return bench->failure.empty() ? action() : 0;
    } catch (const std::runtime_error &error) {
        bench->failure = "at cycle " + std::to_string(bench->cycle) + ", " + error.what();
        return 0;
    }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Bench *bench_open(const Settings *settings) { return new Bench(*settings); }

void bench_close(Bench *bench)
{
    Verilated::threadContextp(&bench->context);
    delete bench;
}

const char *bench_failure(Bench *bench) { return bench->failure.c_str(); }

uint64_t bench_read(Bench *bench, uint64_t address)
{
    return guarded(bench, [=] { return bench->read(address); });
}

uint64_t bench_write(Bench *bench, uint64_t address, uint64_t value)
{
    return guarded(bench, [=] { return bench->write(address, value), 0; });
}

uint64_t bench_advance(Bench *bench, uint64_t cycles)
{
    return guarded(bench, [=] { return bench->advance(cycles); });
}

uint64_t bench_interrupt(Bench *bench) { return bench->top->irq; }

uint64_t bench_traffic(Bench *bench, uint64_t written)
{
    return written ? bench->memory.written_bytes : bench->memory.read_bytes;
}

uint64_t bench_sabotage(Bench *bench, uint64_t write, int64_t countdown, int64_t delay_cycles)
{
    (write ? bench->memory.write_sabotage : bench->memory.read_sabotage) = {countdown, delay_cycles};
    return 0;
}

uint64_t bench_record_activity(Bench *bench) { return bench->records_activity = true; }

uint64_t bench_copy_activity(Bench *bench, uint64_t *destination)
{
    if (destination)
        std::copy(bench->activity.begin(), bench->activity.end(), destination);
    return bench->activity.size();
}

#if VM_TRACE
uint64_t bench_record_waveform(Bench *bench, const char *path, uint64_t cycles)
{
    bench->top->trace(&bench->waveform, 99);
    bench->waveform.open(path);
    bench->waveform_end_cycle = bench->cycle + cycles;
    return bench->waveform.isOpen();
}
#endif

#if VM_COVERAGE
uint64_t bench_write_coverage(Bench *bench, const char *path)
{
    bench->context.coveragep()->write(path);
    return 0;
}
#endif
}
#pragma GCC visibility pop
