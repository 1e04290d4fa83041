// The Zynq's four HP ports and the DDR behind them, cycle by cycle, with a check of every AXI rule that
// binds a master. docs/verification.md states the timing.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <deque>
#include <random>
#include <stdexcept>
#include <vector>

constexpr int PORTS = 4;
constexpr unsigned MAX_BEATS = 16;
constexpr unsigned MAX_OUTSTANDING = 8;
constexpr unsigned CHARGE_BYTES = 32;
constexpr unsigned PAGE_BYTES = 4096;
constexpr unsigned RESP_OKAY = 0, RESP_SLVERR = 2, RESP_DECERR = 3;

template <typename... Values> [[noreturn]] void fail(const char *format, Values... values)
{
    char text[200];
    std::snprintf(text, sizeof text, format, values...);
    throw std::runtime_error(text);
}

// rtl.py has the same layout.
struct Settings {
    uint8_t *ddr;
    uint64_t ddr_base, ddr_bytes;
    double ddr_bytes_per_cycle, controller_bytes_per_cycle;
    double stall_chance;
    uint32_t latency_cycles, jitter_cycles, seed;
};

struct Request {
    bool valid;
    unsigned id, beats;
    uint32_t address;

    bool operator==(const Request &other) const
    {
        return valid == other.valid && id == other.id && beats == other.beats && address == other.address;
    }
};

struct Beat {
    bool valid, last;
    uint8_t data[BUS_BYTES];
};

struct Response {
    bool valid, last;
    unsigned id, resp;
    const uint8_t *data;
};

// What a master drives, as it stands just before a clock edge.
struct MasterSide {
    Request ar, aw;
    Beat w;
    bool rready, bready;
};

struct SlaveSide {
    bool arready, awready, wready;
    Response r, b;
};

struct Range {
    uint64_t start, end;
    bool writable;
};

// Spoils the burst that comes after `countdown` others: an error, or with `delay_cycles` a late answer.
struct Sabotage {
    static constexpr int64_t LOST = -1;
    int64_t countdown = -1, delay_cycles = 0;
};

class Memory {
public:
    SlaveSide slave[PORTS] = {};
    std::vector<Range> regions;
    Sabotage read_sabotage, write_sabotage;
    uint64_t read_bytes = 0, written_bytes = 0;

    explicit Memory(const Settings &settings) : settings(settings), random(settings.seed) {}

    // Takes the handshakes of this clock edge, and sets `slave` for the cycle that follows it.
    void clock(uint64_t cycle, const MasterSide (&masters)[PORTS])
    {
        now = cycle;
        for (int turn = 0; turn < PORTS; turn++) {
            int index = (turn + cycle) % PORTS;  // no port is always first at the controller
            check_master(index, masters[index]);
            take_reads(index, masters[index]);
            take_writes(index, masters[index]);
            answer(index);
        }
    }

    bool writes_pending() const
    {
        return std::any_of(ports, ports + PORTS, [](const Port &port) {
            return !port.addressed.empty() || !port.data.empty() || !port.writes.empty();
        });
    }

private:
    enum Channel { AR, AW, W, R, B, CHANNELS };

    struct Burst {
        Request request;
        uint64_t due_cycle;
        unsigned resp, beats_sent;
        uint8_t data[MAX_BEATS * BUS_BYTES];
    };

    struct Port {
        std::deque<Burst> reads, writes;
        std::deque<Request> addressed;  // writes whose data is not all here
        std::deque<Beat> data;
        size_t reading = 0, acknowledging = 0;  // the bursts that R and B present
        MasterSide waiting = {};                // what was valid, and not taken, at the last edge
        double stall_chance[CHANNELS] = {};
    };

    const Settings settings;
    std::mt19937 random;
    Port ports[PORTS];
    uint64_t now = 0;
    double ddr_free_cycle = 0, controller_free_cycle[PORTS / 2] = {};

    void check_master(int index, const MasterSide &master)
    {
        MasterSide &waiting = ports[index].waiting;
        if (waiting.ar.valid && !(waiting.ar == master.ar))
            fail("port %d changed or withdrew a read address before ARREADY", index);
        if (waiting.aw.valid && !(waiting.aw == master.aw))
            fail("port %d changed or withdrew a write address before AWREADY", index);
        if (waiting.w.valid && std::memcmp(&waiting.w, &master.w, sizeof(Beat)))
            fail("port %d changed or withdrew write data before WREADY", index);
        // An address cannot be withdrawn, so it is judged by the regions of the time when it first shows.
        if (master.ar.valid && !waiting.ar.valid)
            check_address(index, master.ar, false);
        if (master.aw.valid && !waiting.aw.valid)
            check_address(index, master.aw, true);
        waiting = master;
        waiting.ar.valid &= !slave[index].arready;
        waiting.aw.valid &= !slave[index].awready;
        waiting.w.valid &= !slave[index].wready;
    }

    void check_address(int index, const Request &request, bool write) const
    {
        uint64_t start = request.address, end = start + request.beats * BUS_BYTES;
        const char *fault = nullptr;
        auto covers = [&](const Range &region) {
            // A read may round a region's last bytes up to the unit that DDR reads in any case.
            uint64_t limit = write ? region.end : (region.end + CHARGE_BYTES - 1) / CHARGE_BYTES * CHARGE_BYTES;
            return start >= region.start && end <= limit && (region.writable || !write);
        };
        if (start % BUS_BYTES)
            fault = "is not aligned to the bus";
        else if (start / PAGE_BYTES != (end - 1) / PAGE_BYTES)
            fault = "crosses a 4 KB boundary";
        else if (std::none_of(regions.begin(), regions.end(), covers))
            fault = write ? "is outside the writable regions" : "is outside the regions";
        if (fault)
            fail("port %d %s %u beats at %#x, which %s", index, write ? "writes" : "reads", request.beats,
                 request.address, fault);
    }

    uint8_t *locate(const Request &request) const
    {
        uint64_t offset = request.address - settings.ddr_base;
        bool inside = request.address >= settings.ddr_base && offset + request.beats * BUS_BYTES <= settings.ddr_bytes;
        return inside ? settings.ddr + offset : nullptr;
    }

    // Queues a burst for the DDR and for its controller port, each of which serves in order of arrival.
    void schedule(int index, std::deque<Burst> &queue, Sabotage &sabotage)
    {
        Burst &burst = queue.back();
        uint64_t start = burst.request.address, last = start + burst.request.beats * BUS_BYTES - 1;
        double charged_bytes = (last / CHARGE_BYTES - start / CHARGE_BYTES + 1) * CHARGE_BYTES;
        double &controller = controller_free_cycle[index / 2];
        ddr_free_cycle = std::max<double>(ddr_free_cycle, now);
        controller = std::max<double>(controller, now);
        burst.due_cycle = std::ceil(std::max(ddr_free_cycle, controller)) + settings.latency_cycles;
        ddr_free_cycle += charged_bytes / settings.ddr_bytes_per_cycle;
        controller += charged_bytes / settings.controller_bytes_per_cycle;

        if (settings.jitter_cycles)
            burst.due_cycle += random() % settings.jitter_cycles >> random() % 4;
        burst.resp = locate(burst.request) ? RESP_OKAY : RESP_DECERR;
        if (sabotage.countdown < 0 || sabotage.countdown-- > 0)
            return;
        if (sabotage.delay_cycles == Sabotage::LOST)
            queue.pop_back();
        else if (sabotage.delay_cycles)
            burst.due_cycle += sabotage.delay_cycles;
        else
            burst.resp = RESP_SLVERR;
    }

    void take_reads(int index, const MasterSide &master)
    {
        Port &port = ports[index];
        Response &r = slave[index].r;
        if (r.valid && master.rready) {
            r.valid = false;
            port.reads[port.reading].beats_sent++;
            if (r.last)
                port.reads.erase(port.reads.begin() + port.reading);
        }
        if (master.ar.valid && slave[index].arready) {
            port.reads.push_back({master.ar});
            // Reads see DDR as early as they may, and writes land as late: a missing wait then shows.
            if (const uint8_t *source = locate(master.ar))
                std::memcpy(port.reads.back().data, source, master.ar.beats * BUS_BYTES);
            read_bytes += master.ar.beats * BUS_BYTES;
            schedule(index, port.reads, read_sabotage);
        }
    }

    void take_writes(int index, const MasterSide &master)
    {
        Port &port = ports[index];
        if (slave[index].b.valid && master.bready) {
            slave[index].b.valid = false;
            port.writes.erase(port.writes.begin() + port.acknowledging);
        }
        if (master.aw.valid && slave[index].awready)
            port.addressed.push_back(master.aw);
        if (master.w.valid && slave[index].wready)
            port.data.push_back(master.w);
        if (port.addressed.empty() || port.data.size() < port.addressed.front().beats)
            return;
        port.writes.push_back({port.addressed.front()});
        port.addressed.pop_front();
        Burst &burst = port.writes.back();
        for (unsigned beat = 0; beat < burst.request.beats; beat++, port.data.pop_front()) {
            if (port.data.front().last != (beat + 1 == burst.request.beats))
                fail("port %d has WLAST wrong on beat %u of %u", index, beat + 1, burst.request.beats);
            std::memcpy(burst.data + beat * BUS_BYTES, port.data.front().data, BUS_BYTES);
        }
        written_bytes += burst.request.beats * BUS_BYTES;
        schedule(index, port.writes, write_sabotage);
    }

    // Each channel's chance changes now and then, so that full speed and near standstill both occur.
    bool stalls(Port &port, Channel channel)
    {
        if (settings.stall_chance == 0)
            return false;
        if (random() % 128 == 0)
            port.stall_chance[channel] = settings.stall_chance * (random() % 3) / 2;
        return random() < port.stall_chance[channel] * random.max();
    }

    // The burst to answer next, or the queue's size. With jitter, any that is first of its ID may go.
    size_t choose(const std::deque<Burst> &queue)
    {
        if (queue.empty())
            return 0;
        size_t choice = settings.jitter_cycles ? random() % queue.size() : 0;
        for (size_t earlier = 0; earlier < choice; earlier++)
            if (queue[earlier].request.id == queue[choice].request.id)
                choice = earlier;
        return queue[choice].due_cycle <= now + 1 ? choice : queue.size();
    }

    void answer(int index)
    {
        Port &port = ports[index];
        SlaveSide &side = slave[index];
        side.arready = port.reads.size() < MAX_OUTSTANDING && !stalls(port, AR);
        side.awready = port.addressed.size() + port.writes.size() < MAX_OUTSTANDING && !stalls(port, AW);
        side.wready = port.data.size() + port.writes.size() * MAX_BEATS < (MAX_OUTSTANDING + 1) * MAX_BEATS &&
                      !stalls(port, W);
        if (!side.r.valid && (port.reading = choose(port.reads)) < port.reads.size() && !stalls(port, R)) {
            const Burst &burst = port.reads[port.reading];
            side.r = {true, burst.beats_sent + 1 == burst.request.beats, burst.request.id, burst.resp,
                      burst.data + burst.beats_sent * BUS_BYTES};
        }
        if (!side.b.valid && (port.acknowledging = choose(port.writes)) < port.writes.size() && !stalls(port, B)) {
            const Burst &burst = port.writes[port.acknowledging];
            if (burst.resp == RESP_OKAY)
                std::memcpy(locate(burst.request), burst.data, burst.request.beats * BUS_BYTES);
            side.b = {true, true, burst.request.id, burst.resp, nullptr};
        }
    }
};
