#include "base/system.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "base/cpu_quota.h"
#include "base/error.h"

namespace castiron {

std::string last_system_error() { return std::strerror(errno); }

std::shared_ptr<std::byte> allocate_pages(size_t bytes) {
  void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  madvise(mapped, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(mapped), [bytes](std::byte* start) { munmap(start, bytes); }};
}

std::optional<SharedLibrary> SharedLibrary::open(const std::filesystem::path& name, std::string& why_not) {
  if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return SharedLibrary(handle);
  why_not = dlerror();
  return std::nullopt;
}

// The loader knows a library by its file and by its path, so the copy gets a new file that stays open.
std::optional<SharedLibrary> SharedLibrary::open_copy(const void* address) {
  Dl_info info{};
  const int original = dladdr(address, &info) != 0 ? ::open(info.dli_fname, O_RDONLY | O_CLOEXEC) : -1;
  if (original < 0) return std::nullopt;
  const int copy = memfd_create("library", MFD_CLOEXEC);
  constexpr size_t kMostBytes = size_t{1} << 30U;
  const ssize_t copied = sendfile(copy, original, nullptr, kMostBytes);
  const bool is_copied = copied == lseek(original, 0, SEEK_END);
  close(original);
  std::string why_not;
  const auto library = is_copied ? open(fmt::format("/proc/self/fd/{}", copy), why_not) : std::nullopt;
  if (!library) close(copy);
  return library;
}

void* SharedLibrary::find(const char* symbol) const { return dlsym(handle_, symbol); }

std::filesystem::path code_directory() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&code_directory), &info);
  // For the main program the loader reports argv[0], which need not be a path.
  const bool in_library = std::string_view(info.dli_fname).find(".so") != std::string_view::npos;
  return std::filesystem::weakly_canonical(in_library ? info.dli_fname : "/proc/self/exe").parent_path();
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == 0) return std::nullopt;
  return value;
}

int available_cores() {
  cpu_set_t mask;
  const int64_t cores = sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask) : 1;
  return static_cast<int>(std::min(cores, cpu_quota().value_or(cores)));
}

std::chrono::nanoseconds coarse_time() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

bool write_to(StandardStream stream, std::string_view text) {
  std::FILE* file = stream == StandardStream::kOutput ? stdout : stderr;
  return std::fwrite(text.data(), 1, text.size(), file) == text.size() && std::fflush(file) == 0;
}

}  // namespace castiron
