// Classifies handwritten digits with a plan of digits.onnx. Links with libcastiron_runtime.so alone.
#include <castiron/runtime.h>

#include <algorithm>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <stdexcept>

namespace {

constexpr int64_t kSide = 8;
constexpr int64_t kClasses = 10;

struct Samples {
  std::vector<int> labels;
  std::vector<float> pixels;
};

/// Each line is a label and 64 pixels.
Samples read_samples(const std::string& path) {
  Samples samples;
  std::ifstream file(path);
  for (int label = 0; file >> label;) {
    samples.labels.push_back(label);
    for (int i = 0; i < kSide * kSide; ++i) {
      if (!(file >> samples.pixels.emplace_back()))
        throw std::runtime_error(path + " has an incomplete sample");
    }
  }
  if (!file.eof() || samples.labels.empty()) throw std::runtime_error("cannot read samples from " + path);
  return samples;
}

void classify(const std::string& plan, Samples samples) {
  const castiron::Engine engine(castiron::Plan::load(plan));
  castiron::Context context(engine);

  const int64_t count = std::ssize(samples.labels);
  const castiron::Tensor images(castiron::DType::kF32, {count, 1, kSide, kSide}, samples.pixels.data());
  const castiron::Tensor logits = context.run({{"image", images}}).at("logits");

  int right = 0;
  for (int64_t i = 0; i < count; ++i) {
    const std::span<const float> scores = logits.values<float>().subspan(i * kClasses, kClasses);
    if (std::ranges::max_element(scores) - scores.begin() == samples.labels[i]) ++right;
  }
  std::cout << "accuracy    " << std::fixed << std::setprecision(1) << 100.0 * right / count << "% (" << right
            << " of " << count << " held-out digits, on " << engine.device_name() << ")\n";
}

}  // namespace

int main(int count, char** words) {
  if (count != 3) {
    std::cerr << "usage: classify_digits PLAN SAMPLES\n";
    return 2;
  }
  try {
    classify(words[1], read_samples(words[2]));
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
