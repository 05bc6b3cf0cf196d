#include <vector>

#include "runner/program.h"

int main(int count, char** words) {
  return castiron::runner::execute(std::vector<std::string>(words + 1, words + count));
}
