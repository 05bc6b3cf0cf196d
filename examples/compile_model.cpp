// Compiles a model to a plan for this machine. Links with libcastiron.so.
#include <castiron/compiler.h>

#include <iostream>

int main(int count, char** words) {
  if (count != 3) {
    std::cerr << "usage: compile_model MODEL PLAN\n";
    return 2;
  }
  try {
    castiron::CompileOptions options;
    options.on_note = [](const std::string& note) { std::cerr << note << '\n'; };
    castiron::compile(words[1], options).save(words[2]);
  } catch (const castiron::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
