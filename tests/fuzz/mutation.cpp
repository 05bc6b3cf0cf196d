#include "fuzz/mutation.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <vector>

namespace castiron::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Json = nlohmann::json;

/// Values seen so far, by the place where they were.
template <class Key, class Value>
class Pool {
 public:
  /// Remembers `value`, and gives one of those remembered.
  Value trade(const Key& key, Value value, Random& random) {
    constexpr size_t kMostKept = 512;
    std::vector<Value>& values = values_[key];
    if (values.size() == kMostKept) values.erase(values.begin() + pick(random, kMostKept));
    values.push_back(std::move(value));
    return values[pick(random, values.size())];
  }

 private:
  std::map<Key, std::vector<Value>> values_;
};

double some_float(Random& random) {
  constexpr std::array kValues = {0.0,  1.0, -1.0, 0.5,   2.0,      1e-30,
                                  1e-6, 1e9, 1e19, -1e30, HUGE_VAL, -HUGE_VAL};
  return pick(random, 16) == 0 ? std::nan("") : kValues.at(pick(random, kValues.size()));
}

void gather(Message& message, std::vector<Message*>& found) {
  found.push_back(&message);
  const auto& access = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
    if (!field->is_repeated()) gather(*access.MutableMessage(&message, field), found);
    for (int i = 0; field->is_repeated() && i < access.FieldSize(message, field); ++i)
      gather(*access.MutableRepeatedMessage(&message, field, i), found);
  }
}

std::string other_string(const FieldDescriptor& field, std::string old, Random& random) {
  static Pool<const FieldDescriptor*, std::string> pool;
  if (field.type() == FieldDescriptor::TYPE_STRING || old.size() % 4 != 0 || pick(random, 4) == 0)
    return pool.trade(&field, std::move(old), random);
  mutate_bytes(old, random);
  return old;
}

// `index` is -1 for a field that is not repeated, and may be one past the end of one that is.
void change(Message& message, const FieldDescriptor* field, int index, Random& random) {
  static Pool<const FieldDescriptor*, std::string> messages;
  const auto& access = *message.GetReflection();
  const bool appends = index >= 0 && index == access.FieldSize(message, field);
#define CASTIRON_CHANGE(KIND, NAME, VALUE)                                                              \
  case FieldDescriptor::CPPTYPE_##KIND: {                                                               \
    if (appends) access.Add##NAME(&message, field, {});                                                 \
    [[maybe_unused]] const auto old =                                                                   \
        index < 0 ? access.Get##NAME(message, field) : access.GetRepeated##NAME(message, field, index); \
    if (index < 0) return access.Set##NAME(&message, field, VALUE);                                     \
    return access.SetRepeated##NAME(&message, field, index, VALUE);                                     \
  }
  switch (field->cpp_type()) {
    CASTIRON_CHANGE(INT32, Int32, some_integer(random, old))
    CASTIRON_CHANGE(INT64, Int64, some_integer(random, old))
    CASTIRON_CHANGE(UINT32, UInt32, some_integer(random, old))
    CASTIRON_CHANGE(UINT64, UInt64, some_integer(random, old))
    CASTIRON_CHANGE(ENUM, EnumValue, pick(random, 24))
    CASTIRON_CHANGE(BOOL, Bool, !old)
    CASTIRON_CHANGE(FLOAT, Float, some_float(random))
    CASTIRON_CHANGE(DOUBLE, Double, some_float(random))
    CASTIRON_CHANGE(STRING, String, other_string(*field, old, random))
    case FieldDescriptor::CPPTYPE_MESSAGE: break;
  }
#undef CASTIRON_CHANGE
  Message* part = appends     ? access.AddMessage(&message, field)
                  : index < 0 ? access.MutableMessage(&message, field)
                              : access.MutableRepeatedMessage(&message, field, index);
  part->ParsePartialFromString(messages.trade(field, part->SerializePartialAsString(), random));
}

// Most fields are names, but most faults lie behind sizes, attributes and the data of constants.
bool change_numbers(const std::vector<Message*>& parts, Random& random) {
  std::vector<std::pair<Message*, const FieldDescriptor*>> numbers;
  for (Message* part : parts) {
    std::vector<const FieldDescriptor*> fields;
    part->GetReflection()->ListFields(*part, &fields);
    for (const FieldDescriptor* field : fields) {
      const bool is_number = field->type() == FieldDescriptor::TYPE_INT64 ||
                             field->type() == FieldDescriptor::TYPE_FLOAT ||
                             field->type() == FieldDescriptor::TYPE_BYTES;
      if (is_number || (field->is_repeated() && field->type() == FieldDescriptor::TYPE_INT32))
        numbers.emplace_back(part, field);
    }
  }
  if (numbers.empty()) return false;
  const auto [part, field] = numbers[pick(random, numbers.size())];
  const int size = field->is_repeated() ? part->GetReflection()->FieldSize(*part, field) : 0;
  change(*part, field, size > 0 ? static_cast<int>(pick(random, size)) : -1, random);
  return true;
}

void gather(Json& value, const std::string& key, std::vector<std::pair<std::string, Json*>>& found) {
  found.emplace_back(key, &value);
  if (!value.is_structured()) return;
  for (const auto& item : value.items())
    gather(item.value(), value.is_array() ? key + "[]" : item.key(), found);
}

}  // namespace

int64_t some_integer(Random& random, int64_t old) {
  const auto small = static_cast<int64_t>(pick(random, 3)) - 1;
  switch (pick(random, 8)) {
    case 0: return static_cast<int64_t>(static_cast<uint64_t>(old) + small);
    case 1:
    case 2: {
      constexpr std::array<unsigned, 7> kBits = {8, 16, 31, 32, 40, 62, 63};
      const uint64_t edge = (uint64_t{1} << kBits.at(pick(random, kBits.size()))) + small;
      return static_cast<int64_t>(pick(random, 3) == 0 ? 0 - edge : edge);
    }
    case 3: return static_cast<int64_t>(pick(random, 26));
    default: return static_cast<int64_t>(pick(random, 9)) - 3;
  }
}

void mutate_bytes(std::string& bytes, Random& random) {
  if (bytes.empty()) bytes.resize(8);
  const size_t at = pick(random, bytes.size());
  switch (const size_t choice = pick(random, 10)) {
    case 0: bytes.erase(at, 1 + pick(random, 8)); return;
    case 1: bytes.insert(at, bytes.substr(pick(random, bytes.size()), 1 + pick(random, 16))); return;
    case 2: bytes.insert(at, std::to_string(some_integer(random, 0))); return;
    case 3: bytes[at] = static_cast<char>(random()); return;
    default: {
      const size_t width = std::min<size_t>(choice == 4 ? 1 : choice < 7 ? 4 : 8, bytes.size());
      char* const word = bytes.data() + pick(random, bytes.size() / width) * width;
      int64_t value = 0;
      std::memcpy(&value, word, width);
      value = some_integer(random, value);
      std::memcpy(word, &value, width);
    }
  }
}

void mutate_message(Message& message, Random& random) {
  std::vector<Message*> parts;
  gather(message, parts);
  if (pick(random, 2) == 0 && change_numbers(parts, random)) return;
  Message& part = *parts[pick(random, parts.size())];
  const auto& access = *part.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(part, &fields);
  for (int i = 0; i < part.GetDescriptor()->field_count() && (fields.empty() || pick(random, 2) == 0); ++i)
    fields.push_back(part.GetDescriptor()->field(pick(random, part.GetDescriptor()->field_count())));
  if (fields.empty()) return;
  const FieldDescriptor* field = fields[pick(random, fields.size())];
  const int size = field->is_repeated() ? access.FieldSize(part, field) : 0;
  const size_t choice = pick(random, 12);
  if (choice == 0) return access.ClearField(&part, field);
  if (choice < 3 && size > 0) {
    access.SwapElements(&part, field, pick(random, size), size - 1);
    if (choice == 1) access.RemoveLast(&part, field);
    return;
  }
  change(part, field, field->is_repeated() ? static_cast<int>(pick(random, size + 1)) : -1, random);
}

bool mutate_json(std::string& text, Random& random) {
  static Pool<std::string, Json> pool;
  Json root = Json::parse(text, nullptr, false);
  if (root.is_discarded()) return false;
  std::vector<std::pair<std::string, Json*>> values;
  gather(root, "", values);
  const auto& [key, place] = values[pick(random, values.size())];
  Json& value = *place;
  const size_t choice = pick(random, 8);
  if (value.is_number() && choice > 0) {
    value = value.is_number_float() ? Json(some_float(random)) : Json(some_integer(random, value));
  } else if (value.is_string() && choice > 3) {
    value = std::to_string(some_integer(random, 0));
  } else if (value.is_structured() && !value.empty() && choice < 4) {
    const auto item = std::next(value.begin(), pick(random, value.size()));
    if (value.is_array() && choice < 2) {
      value.push_back(Json(*item));
    } else {
      value.erase(item);
    }
  } else {
    value = pool.trade(pick(random, 16) == 0 ? "" : key, value, random);
  }
  text = root.dump(-1, ' ', false, Json::error_handler_t::replace);
  return true;
}

}  // namespace castiron::fuzz
