// Constructors, assignments and destructors that are compiled once.
//
// The implicit ones are compiled again in every source file that copies, moves or destroys the type. For a
// std::variant of many alternatives, that takes longer than the rest of a typical file.
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.

/// Goes in the class.
#define CASTIRON_DECLARE_SPECIAL_MEMBERS(Type) \
  Type();                                      \
  Type(const Type&);                           \
  Type(Type&&) noexcept;                       \
  Type& operator=(const Type&);                \
  Type& operator=(Type&&) noexcept;            \
  ~Type()

/// Goes in one source file, and gives them their default meaning.
#define CASTIRON_DEFINE_SPECIAL_MEMBERS(Type)       \
  Type::Type() = default;                           \
  Type::Type(const Type&) = default;                \
  Type::Type(Type&&) noexcept = default;            \
  Type& Type::operator=(const Type&) = default;     \
  Type& Type::operator=(Type&&) noexcept = default; \
  Type::~Type() = default

// NOLINTEND(bugprone-macro-parentheses)
