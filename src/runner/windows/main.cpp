#include <vector>

#include "base/windows/unicode.h"
#include "runner/program.h"

// The words that main() would get are in the user's code page, which lacks most characters.
extern "C" int wmain(int count, wchar_t** wide_words) {
  std::vector<std::string> words;
  for (int i = 1; i < count; ++i) words.push_back(castiron::to_utf8(wide_words[i]));
  return castiron::runner::execute(words);
}
