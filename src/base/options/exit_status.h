// How the programs end.
#pragma once

#include <cstdint>
#include <exception>
#include <string>

namespace castiron {

enum ExitStatus : uint8_t { kDone = 0, kRefused = 1, kWrongUsage = 2, kBug = 70 };

struct ProgramFailure {
  ExitStatus status;
  std::string message;
};

/// For an exception that ends a program.
ProgramFailure failure_of(const std::exception& thrown);

}  // namespace castiron
