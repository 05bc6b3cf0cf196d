#pragma once

#include <map>
#include <set>

#include "frontends/tensorflow/call.h"
#include "frontends/tensorflow/model.h"

namespace castiron::tensorflow {

/// Imports the nodes of a Body on demand, so that branches that cannot run are never looked at. A branch or a
/// loop of TensorFlow 1 is a scope of its own, which leaves the nodes outside it to its parent.
class Scope {
 public:
  Scope(Model& model, const Body& body, Builder& builder, Items given, int depth = 0);

  Model& model() const { return model_; }
  Builder& builder() const { return builder_; }

  Item find(Port port);
  /// Whether find() has needed this given value.
  bool has_read(int given) const { return read_.contains(given); }
  /// As Call::producer().
  std::optional<Call> call_of(Port port);

  const Body& function_body(const std::string& name) const;
  /// As Call::invoke().
  Items invoke(const std::string& function, Nested* nested, Items arguments);

 private:
  /// For the nodes under `guard`, or without one for those of `frame`. `nested` may be null.
  Scope(Scope& parent, Nested* nested, std::optional<Guard> guard, int frame);

  bool owns(Port port) const;
  std::optional<Port> first_missing(const Step& step);
  void import_node(int node);
  Items import_operator(const Step& step);
  [[noreturn]] void refuse(const Step& step) const;

  /// The guard of a Merge's first input whose opposite guards the second.
  Guard deciding_guard(const Step& merge) const;
  Items import_merge(const Step& merge);
  Item import_exit(const Step& exit);
  Items import_loop(int frame);

  Model& model_;
  const Body& body_;
  Builder& builder_;
  Items given_;
  int depth_;
  Scope* parent_ = nullptr;
  Nested* nested_ = nullptr;
  std::optional<Guard> guard_;
  int frame_ = 0;
  std::set<int> read_;
  std::unordered_map<int, Items> results_;
  std::map<int, Items> loops_;
};

}  // namespace castiron::tensorflow
