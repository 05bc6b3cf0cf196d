#include "runner/session.h"

#include "base/numeric.h"

namespace castiron::runner {
namespace {

void check(castiron_status status) {
  if (status != CASTIRON_OK)
    throw Error(static_cast<Error::Kind>(status - CASTIRON_INVALID), castiron_last_error());
}

}  // namespace

Session::Session(const std::string& plan, std::span<const std::string> options) {
  std::vector<const char*> words;
  for (const std::string& word : options) words.push_back(word.c_str());
  words.push_back(nullptr);
  castiron_engine* engine = nullptr;
  check(castiron_engine_open(plan.c_str(), words.data(), &engine));
  engine_.reset(engine);
  castiron_context* context = nullptr;
  check(castiron_context_create(engine, &context));
  context_.reset(context);
}

std::vector<castiron_port> Session::ports(decltype(&castiron_engine_input) port_at) const {
  std::vector<castiron_port> found;
  while (const castiron_port* port = port_at(engine_.get(), found.size())) found.push_back(*port);
  return found;
}

void Session::set_input(const std::string& name, const Tensor& tensor) {
  const castiron_view view{static_cast<int32_t>(tensor.dtype()), count_of(tensor.shape()),
                           tensor.shape().data(), tensor.data(), CASTIRON_HOST};
  check(castiron_set_input(context_.get(), name.c_str(), &view));
  bound_.push_back(tensor);
}

void Session::run() {
  check(castiron_enqueue(context_.get(), nullptr));
  check(castiron_synchronize(context_.get()));
}

void Session::reset_state() { check(castiron_reset_state(context_.get())); }

Tensor Session::output(const std::string& name) {
  castiron_view view{};
  check(castiron_get_output(context_.get(), name.c_str(), &view));
  Tensor tensor(static_cast<DType>(view.dtype), std::vector(view.shape, view.shape + view.rank));
  check(castiron_copy_output(context_.get(), name.c_str(), tensor.data(), tensor.byte_size()));
  return tensor;
}

}  // namespace castiron::runner
