#include "base/system.h"

#include <windows.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "base/windows/unicode.h"

namespace castiron {

std::string last_system_error() {
  const DWORD code = GetLastError();
  std::array<wchar_t, 512> buffer{};
  const DWORD length = FormatMessageW(
      FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK, nullptr,
      code, 0, buffer.data(), buffer.size(), nullptr);
  std::string text = to_utf8({buffer.data(), length});
  text.erase(text.find_last_not_of(" .\r\n") + 1);
  return fmt::format("{} (error {})", text, code);
}

std::shared_ptr<std::byte> allocate_pages(size_t bytes) {
  void* pages = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (pages == nullptr) return nullptr;
  return {static_cast<std::byte*>(pages), [](std::byte* start) { VirtualFree(start, 0, MEM_RELEASE); }};
}

// These flags keep the current folder and the PATH out of the search.
std::optional<SharedLibrary> SharedLibrary::open(const std::filesystem::path& name, std::string& why_not) {
  const DWORD folders = name.has_parent_path()
                            ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS
                            : LOAD_LIBRARY_SEARCH_SYSTEM32;
  // Otherwise a file that is no DLL opens a dialog box.
  DWORD error_mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &error_mode);
  HMODULE module = LoadLibraryExW(name.c_str(), nullptr, folders);
  if (module == nullptr) why_not = last_system_error();
  SetThreadErrorMode(error_mode, nullptr);
  return module != nullptr ? std::optional(SharedLibrary(module)) : std::nullopt;
}

void* SharedLibrary::find(const char* symbol) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol));
}

// Not getenv(), which reads a copy that a program with another C library does not update.
std::optional<std::string> environment(const char* name) {
  constexpr DWORD kLongestValue = 32767;
  std::wstring value(kLongestValue, L'\0');
  value.resize(GetEnvironmentVariableW(to_utf16(name).c_str(), value.data(), kLongestValue));
  return value.empty() ? std::nullopt : std::optional(to_utf8(value));
}

// The mask covers one processor group, of up to 64. It is empty if the process has threads in several.
int available_cores() {
  DWORD_PTR of_process = 0;
  DWORD_PTR of_system = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &of_process, &of_system);
  return of_process != 0 ? std::popcount(of_process)
                         : static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

std::chrono::nanoseconds coarse_time() { return std::chrono::milliseconds(GetTickCount64()); }

// A console takes UTF-16, whatever its code page. A file or a pipe gets the bytes as they are.
bool write_to(StandardStream stream, std::string_view text) {
  HANDLE handle = GetStdHandle(stream == StandardStream::kOutput ? STD_OUTPUT_HANDLE : STD_ERROR_HANDLE);
  DWORD written = 0;
  if (DWORD mode = 0; GetConsoleMode(handle, &mode) == 0)
    return WriteFile(handle, text.data(), text.size(), &written, nullptr) != 0;
  const std::wstring wide = to_utf16(text);
  return WriteConsoleW(handle, wide.data(), wide.size(), &written, nullptr) != 0;
}

}  // namespace castiron
