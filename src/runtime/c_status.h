// Exceptions as the statuses of the C interface.
#pragma once

#include <filesystem>
#include <new>

#include "base/error.h"
#include "base/options/spelling.h"
#include "castiron/c_api.h"

namespace castiron {

castiron_status fail_with(castiron_status status, const char* message) noexcept;

/// Runs `work`, unless one of the pointers that it needs is null.
template <class Work>
castiron_status as_status(std::initializer_list<const void*> needed, Work work) noexcept {
  for (const void* pointer : needed) {
    if (pointer == nullptr) return fail_with(CASTIRON_INVALID, "an argument is NULL that must not be");
  }
  const CallerScope caller(Caller::kC);
  try {
    work();
    return CASTIRON_OK;
  } catch (const Error& error) {
    return fail_with(static_cast<castiron_status>(CASTIRON_INVALID + static_cast<int>(error.kind())),
                     error.what());
  } catch (const std::bad_alloc&) {
    return fail_with(CASTIRON_INVALID, "out of memory; free some, or use smaller shapes");
  } catch (const std::filesystem::filesystem_error& error) {
    // Windows converts each path to UTF-16.
    return fail_with(CASTIRON_INVALID, error.code() == std::errc::illegal_byte_sequence
                                           ? "a path is not UTF-8; convert it to that"
                                           : error.what());
  } catch (const std::exception& error) {
    return fail_with(CASTIRON_INTERNAL, error.what());
  }
}

}  // namespace castiron
