#pragma once

#include <string_view>

namespace minirt {

/// The squared distance of each row of one matrix from each column of another, in the shape of
/// their product.
constexpr std::string_view kSquaredDistancesOp = "minirt::SquaredDistances";

/// Settles the duel of each pair of classes, in the order (0,1), (0,2) and so on. Its inputs are
/// rows x classes x (classes - 1), what each class's vectors add to its score against each other
/// class; each duel's bias; and optionally the slope and offset of its sigmoid. Its outputs are the
/// class with the most wins, and the duels' scores or, with sigmoids, the classes' probabilities.
constexpr std::string_view kDuelsOp = "minirt::Duels";

}  // namespace minirt
