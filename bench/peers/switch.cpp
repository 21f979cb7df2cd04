// An Ethernet switch that delays packets, for kernels without netem. bench/network.py runs it.
//
// `switch PORTS DELAY_US MBIT` makes the TAP devices port0, port1 and so on, and then prints a line. A packet for
// the IPv4 address x.y.z.N leaves by port N, DELAY_US after that port's line had time to carry it.
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <vector>

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// A port drops what would wait longer than this for its line.
constexpr auto QUEUE_LIMIT = 20ms;

// Up to 64 KiB of TCP segments that the sender's kernel has not cut apart, which saves most of the system calls.
struct Packet {
  struct {
    uint8_t flags, type;
    uint16_t header_len, segment_len, checksum_start, checksum_offset;
  } offload;  // virtio_net_hdr, whose header does not compile as C++
  uint8_t ethernet[14], ip[65536];

  bool is_ipv4() const { return ethernet[12] == 8 && ethernet[13] == 0; }
  size_t port() const { return ip[19]; }

  // On a real line, every segment has headers of its own.
  size_t bytes_on_line() const {
    size_t frame = sizeof ethernet + (ip[2] << 8 | ip[3]);
    if (offload.segment_len == 0) return frame;
    size_t ip_header = 4 * (ip[0] & 15), headers = sizeof ethernet + ip_header + 4 * (ip[ip_header + 12] >> 4);
    return frame + (frame - headers - 1) / offload.segment_len * headers;
  }
};

struct Delayed {
  Clock::time_point due;
  size_t len;
  std::unique_ptr<Packet> packet;
};

struct Port {
  int tap;
  Clock::time_point idle_from;
  std::deque<Delayed> queue;
};

int make_tap(int number) {
  ifreq device{};
  device.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;
  std::snprintf(device.ifr_name, IFNAMSIZ, "port%d", number);
  int tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  if (tap < 0 || ioctl(tap, TUNSETIFF, &device) || ioctl(tap, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4)) {
    std::perror("making a TAP device");
    std::exit(1);
  }
  return tap;
}

class Switch {
 public:
  Switch(int count, Clock::duration delay, double mbit) : ports(count), delay(delay), ns_per_byte(8000 / mbit) {
    for (int number = 0; number < count; number++) {
      ports[number].tap = make_tap(number);
      readable.push_back({ports[number].tap, POLLIN, 0});
    }
  }

  void step() {
    auto wake = Clock::now() + 500ms;
    for (Port& port : ports) {
      deliver(port);
      if (!port.queue.empty()) wake = std::min(wake, port.queue.front().due);
    }
    timespec limit{0, std::max<long>(0, (wake - Clock::now()) / 1ns)};
    ppoll(readable.data(), readable.size(), &limit, nullptr);
    // A few packets at a time, so that one busy sender cannot make deliveries late.
    for (const pollfd& source : readable)
      for (int taken = 0; source.revents && taken < 8 && take(source.fd);) taken++;
  }

 private:
  bool take(int tap) {
    if (unused.empty()) unused.emplace_back(new Packet);
    Packet& packet = *unused.back();
    ssize_t len = read(tap, &packet, sizeof packet);
    if (len <= 0) return false;
    if (!packet.is_ipv4() || packet.port() >= ports.size()) return true;
    Port& port = ports[packet.port()];
    auto now = Clock::now(), start = std::max(now, port.idle_from);
    if (start - now > QUEUE_LIMIT) return true;
    port.idle_from = start + 1ns * static_cast<long>(packet.bytes_on_line() * ns_per_byte);
    // The sender's own shaping has already charged for this packet's time on the line.
    port.queue.push_back({start + delay, static_cast<size_t>(len), std::move(unused.back())});
    unused.pop_back();
    return true;
  }

  void deliver(Port& port) {
    for (; !port.queue.empty() && port.queue.front().due <= Clock::now(); port.queue.pop_front()) {
      Delayed& first = port.queue.front();
      if (write(port.tap, first.packet.get(), first.len) < 0) std::perror("delivering a packet");
      unused.push_back(std::move(first.packet));
    }
  }

  std::vector<Port> ports;
  std::vector<pollfd> readable;
  std::vector<std::unique_ptr<Packet>> unused;
  Clock::duration delay;
  double ns_per_byte;
};

int main(int argc, char** argv) {
  if (argc != 4) {
    std::fprintf(stderr, "usage: %s PORTS DELAY_US MBIT\n", argv[0]);
    return 2;
  }
  Switch network(std::atoi(argv[1]), 1us * std::atol(argv[2]), std::atof(argv[3]));
  // Ranks that spin on every core would otherwise add to the delay.
  sched_param priority{1};
  if (sched_setscheduler(0, SCHED_FIFO, &priority)) std::perror("delays may be too long: real-time priority");
  prctl(PR_SET_TIMERSLACK, 1);
  std::puts("ready");
  std::fflush(stdout);
  for (;;) network.step();
}
