#include "targets/cuda/codegen/nvrtc_library.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/numeric.h"
#include "base/text.h"

namespace castiron::cuda {
namespace {

using Path = std::filesystem::path;

struct Release {
  int major;
  /// NVIDIA's wheel, and the folder of site-packages into which it puts the library.
  std::string_view wheel, folder;
};

// Ascending.
constexpr std::array<Release, 2> kReleases = {
    {{12, "nvidia-cuda-nvrtc-cu12", "nvidia/cuda_nvrtc/lib"}, {13, "nvidia-cuda-nvrtc", "nvidia/cu13/lib"}}};

// An empty path stands for the system's library path.
std::vector<Path> folders_of(const Release& release) {
  if (const Path chosen = environment("CASTIRON_NVRTC").value_or(""); !chosen.empty())
    return {std::filesystem::is_directory(chosen) ? chosen : chosen.parent_path()};
  std::vector<Path> folders{code_directory() / "../lib", code_directory() / "../.." / release.folder};
  for (const std::string_view found : split(CASTIRON_NVRTC_DIRS, ':')) folders.emplace_back(found);
  folders.emplace_back();
  return folders;
}

const Nvrtc* open(const Release& release) {
  for (const Path& folder : folders_of(release)) {
    std::string ignored;
    const auto library = SharedLibrary::open(folder / fmt::format("libnvrtc.so.{}", release.major), ignored);
    if (!library) continue;
    const auto* nvrtc = new Nvrtc(*library);
    // NVRTC opens this by name alone, and its folder need not be on the loader's path.
    SharedLibrary::open(folder / ("libnvrtc-builtins.so." + cuda_version_text(nvrtc->version())), ignored);
    return nvrtc;
  }
  return nullptr;
}

}  // namespace

NvrtcFunctions::NvrtcFunctions(const SharedLibrary& library)
    : set_flow_callback(reinterpret_cast<decltype(set_flow_callback)>(library.find("nvrtcSetFlowCallback"))) {
#define CASTIRON_LOAD(name) name = reinterpret_cast<decltype(name)>(library.find(#name));
  CASTIRON_NVRTC_FUNCTIONS(CASTIRON_LOAD)  // NOLINT(cppcoreguidelines-prefer-member-initializer)
#undef CASTIRON_LOAD
}

Nvrtc::Nvrtc(const SharedLibrary& library) : instances_{NvrtcFunctions(library)} {
  int major = 0;
  int minor = 0;
  instances_[0].nvrtcVersion(&major, &minor);
  version_ = 1000 * major + 10 * minor;
}

const Nvrtc* Nvrtc::find(int major) {
  static std::mutex mutex;
  // Never destroyed, like the libraries themselves.
  static auto* const opened = new std::map<int, const Nvrtc*>;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = opened->try_emplace(major);
  const auto* release = std::ranges::find(kReleases, major, &Release::major);
  if (is_new && release != kReleases.end()) entry->second = open(*release);
  return entry->second;
}

bool Nvrtc::compiles_for(const Architecture& architecture) const {
  const Generation generation = architecture.features();
  return version_ >= generation.first_nvrtc && version_ < generation.dropped_by_nvrtc.value_or(version_ + 1);
}

// NVRTC's front end runs under a global lock, which leaves many cores waiting. So a long build loads the
// library several times, and takes the instances in turn. Each costs about 100 MB.
NvrtcFunctions Nvrtc::next_instance() const {
  constexpr int kCoresEach = 4;
  constexpr int kMostInstances = 6;
  // Of kernels compiled so far, which shows that the build is a long one.
  constexpr int kKernelsEach = 32;
  const std::scoped_lock lock(mutex_);
  if (++compiled_ % kKernelsEach == 0 &&
      count_of(instances_) < std::min(available_cores() / kCoresEach, kMostInstances)) {
    if (const auto copy = SharedLibrary::open_copy(reinterpret_cast<const void*>(instances_[0].nvrtcVersion)))
      instances_.emplace_back(*copy);
  }
  return instances_[compiled_ % instances_.size()];
}

const Nvrtc* choose_nvrtc(const Architecture& architecture, std::optional<int> driver_version,
                          std::string& why_not) {
  const Generation generation = architecture.features();
  std::vector<Release> releases;
  std::ranges::copy_if(kReleases, std::back_inserter(releases), [&](const Release& release) {
    const int first = 1000 * release.major;
    return release.major >= generation.first_nvrtc / 1000 && first <= driver_version.value_or(first) &&
           first < generation.dropped_by_nvrtc.value_or(first + 1);
  });
  if (releases.empty()) {
    why_not = fmt::format("{} needs a driver for CUDA {}, so update the driver", architecture.name(),
                          cuda_version_text(generation.first_nvrtc));
    return nullptr;
  }
  if (driver_version) std::ranges::reverse(releases);
  for (const Release& release : releases) {
    const Nvrtc* nvrtc = Nvrtc::find(release.major);
    if (nvrtc != nullptr && nvrtc->compiles_for(architecture)) return nvrtc;
  }
  const auto name_of = [&](const Release& release) {
    return fmt::format("libnvrtc.so.{}, from {} on", release.major,
                       cuda_version_text(std::max(1000 * release.major, generation.first_nvrtc)));
  };
  why_not = fmt::format(
      "NVRTC, which building a plan for {}{} needs, was not found ({}); install that CUDA toolkit or the {} "
      "wheel, and set CASTIRON_NVRTC to its folder",
      architecture.name(),
      driver_version ? " on a driver for CUDA " + cuda_version_text(*driver_version) : "",
      join(releases, ", or ", name_of), releases[0].wheel);
  return nullptr;
}

}  // namespace castiron::cuda
