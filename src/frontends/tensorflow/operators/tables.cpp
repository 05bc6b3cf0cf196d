// Lookup tables of numbers, with the entries that the model's initializers or its checkpoint give them.
#include "base/error.h"
#include "frontends/lowerings/lookup.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::tensorflow {
namespace {

const Table& table_of(const Call& call) {
  const Item& handle = call.item(0);
  if (handle.fault != nullptr || handle.table == nullptr) handle.value();
  if (handle.table == nullptr) fail_invalid("its first input is no table");
  return *handle.table;
}

Val find_in_table(const Call& call) {
  const Table& table = table_of(call);
  const Val keys = call.builder().constant(table.keys);
  return look_up(call[1], keys, call.builder().constant(table.values), call[2]);
}

}  // namespace

Operators table_operators() {
  return {
      {{"HashTable", "HashTableV2", "MutableHashTable", "MutableHashTableV2", "MutableHashTableOfTensors",
        "MutableHashTableOfTensorsV2"},
       [](const Call& c) { return Items{c.table()}; },
       {},
       "Keys and values are numbers, which the model holds and no run changes."},
      {{"LookupTableFind", "LookupTableFindV2"}, find_in_table},
      {{"LookupTableSize", "LookupTableSizeV2"},
       [](const Call& c) { return c.builder().dim_value(table_of(c).keys.size()); }},
  };
}

}  // namespace castiron::tensorflow
