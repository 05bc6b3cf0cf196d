#include "tools/reports/json.h"
#include "tools/reports/reports.h"

namespace castiron {

// The data is a JSON block, which no name can end once it has no '<'. The script sets only text.
std::string html_report(const std::string& title, const Profile& profile) {
  constexpr std::string_view kPage =
#include "report_page.inc"
      ;
  constexpr std::string_view kPlace = "PROFILE_DATA";
  const VariantSummary& variant = profile.variant;
  Json json = profile_json(profile);
  json.update({{"title", title},
               {"architecture", variant.architecture},
               {"precision", variant.precision},
               {"weight_bytes", variant.weight_bytes},
               {"arena_bytes", variant.arena_bytes}});
  std::string data;
  for (const char c : text_of(json, -1)) data += c == '<' ? "\\u003c" : std::string(1, c);
  return std::string(kPage).replace(kPage.find(kPlace), kPlace.size(), data);
}

}  // namespace castiron
