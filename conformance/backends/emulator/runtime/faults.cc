#include "faults.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <set>
#include <sstream>
#include <tuple>

#include "checks.h"
#include "threads.h"

namespace emu {
namespace {

// Return addresses, counted from the start of their library.
using Site = std::array<uint32_t, 7>;

std::vector<Site> sites(1);
std::map<Site, uint16_t> site_numbers;
uint16_t recent_sites[1024];

std::set<std::tuple<const char*, const char*, const char*, int>> reported;
std::string findings, name_suffix;
int device_number;

bool IsInTheOp(const char* address) {
  Dl_info library;
  return dladdr(address, &library) && library.dli_fbase == launch.library;
}

const char* StartOf(const char* library) {
  link_map* map;
  dlinfo(dlopen(library, RTLD_LAZY | RTLD_NOLOAD), RTLD_DI_LINKMAP, &map);
  return reinterpret_cast<const char*>(map->l_addr);
}

std::ostream& operator<<(std::ostream& json, Index index) {
  return json << '[' << index.x << ',' << index.y << ',' << index.z << ']';
}

std::ostream& operator<<(std::ostream& json, const Stamp& stamp) {
  json << "{\"access\":" << stamp.access << ",\"thread\":" << stamp.thread << ",\"block\":" << stamp.block;
  json << ",\"frames\":[";
  for (size_t at = 0; at < sites[stamp.site].size(); ++at) json << (at ? "," : "") << sites[stamp.site][at];
  return json << "]}";
}

std::string AsJson(const Fault& fault) {
  std::ostringstream json;
  json << std::boolalpha << "{\"kind\":\"" << fault.kind << "\",\"guess\":\"" << fault.guess << "\",\"detail\":\"";
  json << fault.detail << "\",\"stops\":" << fault.stops << ",\"is_xpu\":" << (launch.dialect == Dialect::kXpu);
  json << ",\"grid_size\":" << grid_size << ",\"block_size\":" << block_size << ",\"by\":" << fault.stamp;
  if (fault.other.time) json << ",\"other\":" << fault.other;
  if (const Region* region = fault.region) {
    json << ",\"place\":{\"space\":" << static_cast<int>(region->space) << ",\"key\":\"" << region->Key();
    json << "\",\"number\":" << region->number << ",\"extent\":" << region->bytes;
    json << ",\"offset\":" << fault.address - region->start << ",\"size\":" << fault.bytes << '}';
  }
  return json.str() + "}\n";
}

}  // namespace

uint16_t SiteOf(const void* frame) {
  Site site{};
  uint32_t hash = 0;
  // Kernels are built with frame pointers. On x86-64 and on ARM, a frame starts with the next one and a return address.
  const char* stack = current ? current->fiber->stack : static_cast<const char*>(frame);
  for (uint32_t& caller : site) {
    if (static_cast<size_t>(static_cast<const char*>(frame) - stack) >= kStackBytes) break;
    const auto* words = static_cast<const char* const*>(frame);
    const size_t offset = words[1] - launch.library;
    caller = offset < UINT32_MAX ? offset : 0;
    hash = hash * 31 + caller;
    // A framework's code may have no frame pointers.
    frame = current || IsInTheOp(words[1]) ? words[0] : nullptr;
  }
  uint16_t& number = recent_sites[hash % std::size(recent_sites)];
  if (sites[number] == site) return number;
  if (!site_numbers.count(site) && sites.size() <= UINT16_MAX) {
    site_numbers[site] = sites.size();
    sites.push_back(site);
  }
  return number = site_numbers[site];
}

Stamp StampNow(Access access, uint16_t site) {
  return {launch.now, launch.block, site, static_cast<uint16_t>(current ? current->number : 0), access};
}

void Report(const Fault& fault) {
  const Region* region = fault.region;
  // Each thread has its own copy of a local variable, and all have the same name.
  const bool is_new =
      reported.insert({fault.kind, fault.guess, region ? region->name : "", region ? region->number : 0}).second;
  if (is_new || fault.stops) findings += AsJson(fault);
  if (fault.stops) Stop(std::string("the emulator stopped the kernel: ") + fault.kind);
}

void UseStream(void* stream) {
  if (!stream && !launch.has_waited) Report({"other-stream", StampNow(kRead, EMU_SITE())});
}

void WaitForCallersStream() { launch.has_waited = true; }

int DeviceNumber() { return device_number; }

const char* UniqueName(const char* name) { return strdup((name + name_suffix).c_str()); }

extern "C" {

void emu_name_ops_with(const char* suffix) { name_suffix = suffix; }

// With no `tensors`, accesses are not checked.
void emu_begin(const char* library, bool may_launch, int device, const Tensor* tensors, int count, const char* refilled,
               uint16_t filling) {
  uint64_t seed = 0;
  for (int number = 0; number < count; ++number) seed = seed * 1000003 + tensors[number].bytes;
  launch = LaunchState{};
  launch.library = StartOf(library);
  device_number = device;
  findings.clear();
  reported.clear();
  // The same tensors get the same schedule, so that a failure replays.
  StartSchedules(seed, may_launch);
  if (tensors) BeginRegions(tensors, count, refilled, filling);
}

bool emu_has_launched() { return launch.has_launched; }

// Returns one line of JSON for each finding.
const char* emu_end() {
  EndRegions();
  return findings.c_str();
}

}  // extern "C"
}  // namespace emu
