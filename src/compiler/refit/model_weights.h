#pragma once

#include <deque>
#include <map>

#include "frontends/import.h"

namespace castiron {

/// The named weights that importers have met, and a digest of all else in the model.
class ModelWeights {
 public:
  struct Entry {
    std::shared_ptr<const NamedWeight> weight;
    /// The names of other weights that are the same memory.
    std::vector<std::string> aliases;
    /// See WeightInfo.
    std::string layer;
    std::optional<int> input_axis;
  };

  /// Imports the model, so that its float weights are refittable. Each range of shapes may be imported.
  template <class Importer>
  Graph import(ImportOptions options, Importer importer) {
    options.on_weight = [this](const Weight& weight, bool is_learned) { return add(weight, is_learned); };
    Graph graph = importer(options);
    if (structure_.empty()) examine(graph);
    return graph;
  }

  const std::deque<Entry>& entries() const { return entries_; }
  /// Of the first import. Only the same release gives the same digest.
  const std::string& structure() const { return structure_; }

 private:
  Weight add(const Weight& weight, bool is_learned);
  Entry& entry_for(const std::string& name, const Tensor& values);
  void examine(const Graph& graph);

  std::deque<Entry> entries_;
  std::map<std::string, Entry*> by_name_;
  std::map<const std::byte*, Entry*> by_address_;
  std::string structure_;
};

/// A digest of a model's bytes, or of the files directly in its folder. `content` is null unless it is in
/// memory.
std::string source_digest(const std::filesystem::path& path,
                          const std::shared_ptr<const MappedFile>& content);

}  // namespace castiron
