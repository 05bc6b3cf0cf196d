#pragma once

#include <string>
#include <vector>

#include "castiron/compiler.h"
#include "tools/files/images.h"

namespace castiron {

struct SampleFiles {
  /// Each is PATH, or NAME=PATH for one of several inputs. A path is an array file, a picture, or a folder of
  /// those at any depth.
  std::vector<std::string> sources;
  ImageOptions images;
  std::function<void(const std::string&)> on_note;
};

/// Every file that iterate_samples() would read.
std::vector<std::filesystem::path> list_sample_files(const SampleFiles& files);

/// Reads the files in order of their names, a few megabytes at a time.
SampleIterator iterate_samples(SampleFiles files);

}  // namespace castiron
