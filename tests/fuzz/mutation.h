// Changes to an input that keep enough of its structure to get past the parser.
#pragma once

#include <google/protobuf/message.h>

#include <random>
#include <string>

namespace castiron::fuzz {

using Random = std::mt19937_64;

inline size_t pick(Random& random, size_t count) { return random() % count; }

/// Mostly a small number, or a neighbour of `old`; sometimes one at the edge of a type.
int64_t some_integer(Random& random, int64_t old);

void mutate_bytes(std::string& bytes, Random& random);
/// Changes, drops or repeats one field, often with a value seen in the same field of an earlier message.
void mutate_message(google::protobuf::Message& message, Random& random);
/// Gives false if the text is no JSON.
bool mutate_json(std::string& text, Random& random);

}  // namespace castiron::fuzz
