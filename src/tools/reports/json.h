// What the writers of JSON share. The library is slow to compile, so no other header includes this.
#pragma once

#include <nlohmann/json.hpp>

namespace castiron {

class Tensor;
struct Profile;
struct Statistics;

using Json = nlohmann::ordered_json;

template <class Range, class ToJson>
Json array_of(const Range& items, ToJson to_json) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(to_json(item));
  return array;
}

/// A model's names need not be valid UTF-8, but JSON must be. A number that is not finite becomes null.
inline std::string text_of(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

/// The elements, flat.
Json values_json(const Tensor& tensor);
Json statistics_json(const Statistics& ms);
Json profile_json(const Profile& profile);

}  // namespace castiron
