#pragma once

#include <optional>
#include <string>
#include <vector>

namespace castiron::cli {

/// Words of the form --name or --name=value. Each is taken once it has been understood, so that none can be
/// dropped unnoticed.
class Flags {
 public:
  struct Flag {
    std::string name;
    std::optional<std::string> value;

    std::string word() const { return value ? name + "=" + *value : name; }
    /// These throw UsageError.
    const std::string& text() const;
    double number(double least = 0) const;
    int count(int least = 0) const;
  };

  /// With `spaces`, a word that starts with no dash is the value of the flag before it.
  Flags(const std::vector<std::string>& words, bool spaces);

  /// The flags with any of the names, in order.
  std::vector<Flag> take_all(std::initializer_list<std::string_view> names);
  /// The last of them.
  std::optional<Flag> take(std::initializer_list<std::string_view> names);
  bool take_switch(std::string_view name);
  std::string take_text(std::initializer_list<std::string_view> names);

  const std::vector<Flag>& rest() const { return flags_; }

 private:
  std::vector<Flag> flags_;
};

}  // namespace castiron::cli
