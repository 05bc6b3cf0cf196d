// The same mutations without libFuzzer, for any compiler. Equal arguments give equal inputs.
//
//   fuzz_seeded READER RUNS SEED_FILE...
#include <fmt/core.h>

#include <fstream>
#include <vector>

#include "fuzz/readers.h"

// An exception is a finding, and ends the program.
int main(int count, char** words) {
  using namespace castiron::fuzz;
  if (count < 4) return 2;
  const Reader& reader = reader_named(words[1]);
  std::vector<std::string> inputs;
  for (int i = 3; i < count; ++i) {
    std::ifstream file(words[i], std::ios::binary);
    inputs.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  Random random(1);
  const int runs = std::stoi(words[2]);
  int accepted = 0;
  for (int run = 0; run < runs; ++run) {
    std::string input = inputs[pick(random, inputs.size())];
    mutate(reader, input, random);
    std::ofstream("last-input", std::ios::binary) << input;
    accepted += read(reader, input) ? 1 : 0;
  }
  fmt::print("{} accepted, {} refused\n", accepted, runs - accepted);
}
