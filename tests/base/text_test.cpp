#include "base/text.h"

#include <fnmatch.h>
#include <gtest/gtest.h>

namespace castiron {
namespace {

std::vector<std::string> all_words(std::string_view letters, size_t longest) {
  std::vector<std::string> words{""};
  for (size_t i = 0; words[i].size() < longest; ++i) {
    for (const char letter : letters) words.push_back(words[i] + letter);
  }
  return words;
}

TEST(Wildcards, AgreeWithTheCLibrary) {
  const std::vector<std::string> texts = all_words("ab*", 4);
  for (const std::string& pattern : all_words("ab*?", 5)) {
    for (const std::string& text : texts)
      ASSERT_EQ(matches_wildcard(pattern, text), fnmatch(pattern.c_str(), text.c_str(), 0) == 0)
          << pattern << " " << text;
  }
}

TEST(Wildcards, OnlyTheStarAndTheQuestionMarkAreSpecial) {
  EXPECT_TRUE(matches_wildcard("a[0]\\*", "a[0]\\b/c"));
  EXPECT_FALSE(matches_wildcard("a[0]", "a0"));
}

TEST(Wildcards, AQuestionMarkIsOneCharacterOfUtf8) {
  EXPECT_TRUE(matches_wildcard("?力", "入力"));
  EXPECT_FALSE(matches_wildcard("*???", "入力"));
}

}  // namespace
}  // namespace castiron
