#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/extents.h"

namespace minirt {

/// An extent, or a number computed from extents: a constant, or an expression over symbols that
/// each stand for any extent from 0 up. An expression that grows too large becomes a new symbol.
class Dim {
 public:
  Dim(std::int64_t value = 0) : constant_(value) {}

  /// An extent that equals no other.
  static Dim unknown();
  /// The same, with a name for people. Exporters give one name to axes that differ in size, so a
  /// name proves nothing.
  static Dim named(const std::string& name);
  /// Counts the symbols made so far, so that is_newer_than can spot later ones.
  static std::uint64_t unknown_count();

  bool is_constant() const { return terms_ == nullptr; }
  /// Only for a constant.
  std::int64_t value() const { return constant_; }
  /// The name that it goes by, if any. Two dims of one name need not be equal.
  std::string name() const;
  bool is_newer_than(std::uint64_t unknown_count) const;

  /// True only if that holds for every value of the symbols.
  bool is_at_least(const Dim& other) const;
  bool operator==(const Dim& other) const;
  /// True only if `other` is 0 wherever this is.
  bool is_zero_only_with(const Dim& other) const;

  /// The value when each symbol is `symbol(name)`; an unknown has an empty name.
  double estimate(const std::function<double(const std::string&)>& symbol) const;
  /// For people, as in "2*n+1". Unknowns show as "?".
  std::string text() const;
  /// Equal for equal dims, and only for those.
  std::string key() const;

  // These throw if a constant overflows.
  friend Dim operator+(const Dim& left, const Dim& right);
  friend Dim operator*(const Dim& left, const Dim& right);
  friend Dim operator-(const Dim& left, const Dim& right) { return left + right * -1; }
  friend Dim min(const Dim& left, const Dim& right);
  friend Dim max(const Dim& left, const Dim& right);
  /// `value`, or `fallback` where that is 0. Neither may be negative.
  friend Dim nonzero_or(const Dim& value, const Dim& fallback);
  /// `divisor` must be positive.
  friend Dim floor_divide(const Dim& dividend, std::int64_t divisor);
  /// The quotient, if it is whole for every value of the symbols.
  friend std::optional<Dim> divide_exactly(const Dim& dividend, const Dim& divisor);
  /// The extent that two broadcast to. Nothing if they are constants that do not.
  friend std::optional<Dim> broadcast(const Dim& left, const Dim& right);

 private:
  struct Atom;
  struct Term;
  struct Range;

  explicit Dim(Atom atom);
  Dim(std::int64_t constant, std::vector<Term> terms);
  std::vector<Term> all_terms() const;
  const Atom* lone_atom() const;
  bool is_unless_zero(const Dim& other) const;
  Range range() const;
  std::size_t size() const;

  std::int64_t constant_;
  /// Added to the constant: products of atoms, in a canonical order.
  std::shared_ptr<const std::vector<Term>> terms_;
};

using Dims = std::vector<Dim>;

inline Dim ceil_divide(const Dim& dividend, std::int64_t divisor) {
  return floor_divide(dividend + (divisor - 1), divisor);
}

/// The product of the dims from `first` up to, but not including, `last`.
Dim product(const Dims& dims, std::size_t first = 0, std::size_t last = SIZE_MAX);

Dims unknown_dims(std::size_t rank);
Dims to_dims(const Extents& extents);
/// Nothing unless all are constants.
std::optional<Extents> to_extents(const Dims& dims);

/// As in "(n,3,224,224)".
std::string dims_text(const Dims& dims, std::string_view separator = ",");

}  // namespace minirt
