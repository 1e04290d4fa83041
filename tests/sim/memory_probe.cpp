// Drives the bench's memory model with an ideal master, or with one that breaks a rule.
//
//     memory_probe rate READ_PORTS WRITE_PORTS BEATS OFFSET     the ports are bit masks
//     memory_probe break RULE
#define BUS_BYTES 8
#include <string>

#include "memory.h"

constexpr int CYCLES = 100000;
static uint8_t ddr[1 << 14];

static Memory zc706()
{
    Memory memory({ddr, 0, sizeof ddr, 16.0, 14.2, 0, 50, 0, 0});
    memory.regions = {{0, 8192, true}, {8192, 12288, false}};
    return memory;
}

static void measure(unsigned read_ports, unsigned write_ports, unsigned beats, uint32_t offset)
{
    Memory memory = zc706();
    MasterSide masters[PORTS] = {};
    long sent[PORTS] = {}, bytes = 0, first_request = -1, first_beat = -1, outstanding = 0, most_outstanding = 0;
    for (int cycle = 0; cycle < CYCLES; cycle++) {
        for (int port = 0; port < PORTS; port++) {
            const SlaveSide &slave = memory.slave[port];
            MasterSide &master = masters[port];
            master.ar = {bool(read_ports >> port & 1), 0, beats, offset};
            master.aw = {bool(write_ports >> port & 1), 0, beats, offset};
            master.w = {master.aw.valid, (sent[port] + 1) % beats == 0, {}};
            master.rready = master.bready = true;
            sent[port] += master.w.valid && slave.wready;
            bytes += (slave.r.valid + slave.b.valid * beats) * BUS_BYTES;
        }
        bool asked = masters[0].ar.valid && memory.slave[0].arready, answered = memory.slave[0].r.valid;
        first_request = first_request < 0 && asked ? cycle : first_request;
        first_beat = first_beat < 0 && answered ? cycle : first_beat;
        outstanding += asked - (answered && memory.slave[0].r.last);
        most_outstanding = std::max(most_outstanding, outstanding);
        memory.clock(cycle, masters);
    }
    std::printf("%f %ld %ld\n", double(bytes) / CYCLES, first_beat - first_request, most_outstanding);
}

static void break_rule(const std::string &rule)
{
    Memory memory = zc706();
    for (unsigned cycle = 0; cycle < 100; cycle++) {
        MasterSide masters[PORTS] = {};
        MasterSide &master = masters[1];
        if (rule == "unaligned")
            master.ar = {true, 0, 1, 4};
        if (rule == "boundary")
            master.ar = {true, 0, 2, 4088};
        if (rule == "stray-read")
            master.ar = {true, 0, 1, 12288};
        if (rule == "stray-write")
            master.aw = {true, 0, 1, 8192};
        if (rule == "withdrawn-read")
            master.ar = {cycle < 20, 0, 1, 0};
        if (rule == "changed-write")
            master.aw = {true, 0, 1, cycle * 8};
        if (rule == "changed-data")
            master.w = {true, false, {uint8_t(cycle)}};
        if (rule == "early-last")
            master.aw = {true, 0, 2, 0}, master.w = {true, true, {}};
        memory.clock(cycle, masters);
    }
}

int main(int, char **arguments)
{
    try {
        if (arguments[1] == std::string("rate"))
            measure(std::stoi(arguments[2]), std::stoi(arguments[3]), std::stoi(arguments[4]), std::stoi(arguments[5]));
        else
            break_rule(arguments[2]);
    } catch (const std::runtime_error &error) {
        std::puts(error.what());
    }
}
