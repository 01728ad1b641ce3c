#pragma once

// Random graphs, run with outputs that overlap their inputs at random. The CPU's tests and the
// device's share them.

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "core/format.h"
#include "minirt/minirt.h"

namespace minirt::testing {

/// Every value is a float32 (rows, length, columns) of small integers, so all results are exact.
class AliasingCase {
 public:
  static constexpr int kInputs = 3;
  static constexpr std::int64_t kLongest = 12;

  AliasingCase(int seed, std::int64_t most_columns)
      : random_(seed), rows_(1 + draw(3)), columns_(draw(2) == 0 ? 1 + draw(3) : most_columns) {
    const std::int64_t usual = 1 + draw(4);
    while (std::ssize(lengths_) < kInputs) lengths_.push_back(draw(4) == 0 ? draw(4) : usual);
    for (std::int64_t count = 1 + draw(7); count > 0; --count) add_node();
    // The last value, and any others, which may be inputs or repeats.
    outputs_.push_back(lengths_.size() - 1);
    while (std::ssize(outputs_) < kInputs && draw(4) != 0) outputs_.push_back(any_value());
    for (std::size_t index = 0; index < outputs_.size(); ++index) {
      body_ += format("y{} = Identity(v{})\n", index, outputs_[index]);
    }
  }

  /// Compares with a run on the CPU that returns every value, and so updates none in place.
  void check(const std::string& device) {
    SCOPED_TRACE(body_);
    const Model model = load(false, {.threads = 2, .device = device, .optimize = draw(2) == 0});
    const Model plain = load(true, {.threads = 1, .optimize = false});
    for (int round = 0; round < 4 && !::testing::Test::HasFailure(); ++round) {
      check_run(model, plain, device != "cpu" && draw(4) != 0);
    }
  }

 private:
  std::int64_t draw(std::int64_t count) { return static_cast<std::int64_t>(random_() % count); }
  std::size_t any_value() { return draw(std::ssize(lengths_)); }

  std::string constant(const std::string& type, const std::vector<std::int64_t>& elements) {
    std::string name = format("c{}", body_.size());
    body_ += format("{} = Constant <value = {} {{{}}}> ()\n", name, type, join(elements));
    return name;
  }
  std::string number(std::int64_t value) { return constant("int64[1]", {value}); }

  std::string slice(const std::string& value, int axis, std::int64_t start, std::int64_t end,
                    int step = 1) {
    const std::string bounds =
        join(std::vector{number(start), number(end), number(axis), number(step)});
    std::string name = format("s{}", body_.size());
    body_ += format("{} = Slice({}, {})\n", name, value, bounds);
    return name;
  }

  /// Some value that is long enough, cut to a length.
  std::string other(std::int64_t length) {
    std::size_t value = any_value();
    while (lengths_[value] < length) value = any_value();
    const std::string name = format("v{}", value);
    return lengths_[value] == length ? name : slice(name, 1, 0, length);
  }

  void add_node() {
    const std::size_t value = draw(2) == 0 ? lengths_.size() - 1 : any_value();
    const std::string x = format("v{}", value);
    std::int64_t length = lengths_[value];
    std::string call = format("Neg({})", x);
    const std::int64_t choice = length == 0 ? 0 : draw(14);
    if (choice <= 2) {
      const std::int64_t added = std::min(lengths_[any_value()], kLongest - length);
      const std::string tail = other(added);
      call = choice < 2 ? format("Concat <axis = 1> ({}, {})", x, tail)
                        : format("Concat <axis = 1> ({}, {})", tail, x);
      length += added;
    } else if (choice <= 4) {
      call = format("{}({}, {})", choice == 3 ? "Add" : "Sub", x, other(draw(3) == 0 ? 1 : length));
    } else if (choice == 5) {
      const std::int64_t start = draw(2);
      const bool reverses = draw(3) == 0;
      if (!reverses) length = draw(length - start + 1);
      call = format("Identity({})", reverses ? slice(x, 1, -1, -kLongest - 1, -1)
                                             : slice(x, 1, start, start + length));
    } else if (choice == 6) {
      const std::string indices = constant("int64[1, 1]", {draw(rows_)});
      call = format("ScatterND({}, {}, {})", x, indices, slice(other(length), 0, -1, rows_));
    } else if (choice == 7) {
      const std::string indices = constant("int64[1, 1, 1]", {draw(length)});
      call = format(R"(ScatterElements <axis = 1, reduction = "add"> ({}, {}, {}))", x, indices,
                    slice(slice(other(1), 0, 0, 1), 2, 0, 1));
    } else if (choice == 8) {
      std::vector<std::int64_t> starts(rows_);
      for (std::int64_t& start : starts) start = draw(length);
      const std::string indices = constant(format("int64[{}]", rows_), starts);
      call = format("TensorScatter({}, {}, {})", x, other(1), indices);
    } else if (choice == 9) {
      call = format("CumSum({}, {})", x, constant("int64", {1}));
    } else if (choice == 10) {
      // A shape that is computed starts a new segment.
      call = format("Reshape({}, same)", x);
    } else if (choice == 11) {
      call = format(
          "If(flag) <then_branch = a () => (float[?, ?, ?] p{0}) {{ p{0} = Identity({1}) }},"
          " else_branch = b () => (float[?, ?, ?] q{0}) {{ q{0} = Neg({1}) }}>",
          lengths_.size(), x);
    } else if (choice == 12) {
      const std::int64_t added = draw(kLongest - length + 1);
      const std::string pads = constant("int64[6]", {0, 0, 0, 0, added, 0});
      call = format(R"(Pad <mode = "{}"> ({}, {}))", draw(2) == 0 ? "constant" : "wrap", x, pads);
      length += added;
    } else {
      const std::string row = other(1);
      const std::string indices = constant(format("int64[{}]", rows_), Shape(rows_, draw(length)));
      call = format(
          R"(Loop({4}, "", {1}) <body = l (int64 i{0}, bool g{0}, float[?, ?, ?] a{0}) =>
             (bool h{0}, float[?, ?, ?] b{0}) {{ h{0} = Identity(g{0}) r{0} = ReduceMax(a{0})
             u{0} = Add({2}, r{0}) b{0} = TensorScatter(a{0}, u{0}, {3}) }}>)",
          lengths_.size(), x, row, indices, constant("int64", {draw(4)}));
    }
    body_ += format("v{} = {}\n", lengths_.size(), call);
    lengths_.push_back(length);
  }

  Model load(bool returns_all, const LoadOptions& options) const {
    std::vector<std::string> names;
    for (std::size_t index = 0; index < outputs_.size(); ++index)
      names.push_back(format("y{}", index));
    for (std::size_t value = kInputs; returns_all && value < lengths_.size(); ++value)
      names.push_back(format("v{}", value));
    const std::string text = format(
        R"(<ir_version: 10, opset_import: ["": 24]> g (float[?, ?, ?] v0, float[?, ?, ?] v1,
           float[?, ?, ?] v2, int64[3] zeros, bool flag) => ({}) {{ same = Abs(zeros) {} }})",
        join(names), body_);
    return Model::load_from_memory(std::as_bytes(std::span(text)), options);
  }

  /// An array at that many elements into the pool, with room if `capacity` is not negative.
  Tensor array_in(Tensor pool, std::int64_t offset, std::int64_t length,
                  std::int64_t capacity) const {
    const Tensor whole = Tensor::device_view(pool.device(), DType::Float32,
                                             static_cast<float*>(pool.mutable_address()) + offset,
                                             {rows_, std::max(length, capacity), columns_});
    return capacity < 0 ? whole : whole.with_room(1, length);
  }

  static bool are_equal(const Tensor& one, const Tensor& other) {
    return one.shape() == other.shape() &&
           std::ranges::equal(one.data<float>(), other.data<float>());
  }

  void check_run(const Model& model, const Model& plain, bool is_on_device) {
    // Each input has a region, and there are as many more. No two outputs share one.
    const std::int64_t region = 2 * rows_ * (kLongest + 1) * columns_;
    Tensor pool = Tensor::uninitialized(DType::Float32, {region * 2 * kInputs});
    for (float& element : pool.mutable_data<float>()) element = static_cast<float>(draw(19) - 9);
    if (is_on_device) pool = as_tensor(model, to_device(model, pool));

    TensorMap inputs = {{"zeros", Tensor::zeros(DType::Int64, {3})},
                        {"flag", Tensor::scalar(draw(2) == 0)}};
    TensorMap copies = inputs;
    std::vector<std::int64_t> capacities(kInputs);
    std::vector<std::int64_t> homes;
    for (std::int64_t input = 0; input < kInputs; ++input) {
      capacities[input] = draw(3) == 0 ? -1 : kLongest + draw(2);
      homes.push_back(draw(8) == 0 ? 0 : input);
      const Tensor array =
          array_in(pool, homes.back() * region, lengths_[input], capacities[input]);
      inputs.set(format("v{}", input), array);
      copies.set(format("v{}", input), to_host(model, array));
    }
    const TensorMap expected = plain.run(copies);

    TensorMap outputs;
    std::vector<std::int64_t> regions = {0, 1, 2};
    std::ranges::shuffle(regions, random_);
    for (std::size_t index = 0; index < outputs_.size(); ++index) {
      const std::int64_t capacity =
          draw(4) != 0 ? capacities[regions[index]] : (draw(2) == 0 ? -1 : kLongest);
      if (draw(6) == 0) regions[index] += kInputs;
      const std::int64_t offset = regions[index] * region + (draw(5) == 0 ? draw(2 * columns_) : 0);
      const std::int64_t length = capacity < 0 ? lengths_[outputs_[index]] : draw(capacity);
      outputs.set(format("y{}", index), draw(10) == 0 ? Tensor::placeholder(pool.device())
                                                      : array_in(pool, offset, length, capacity));
    }
    regions.resize(outputs_.size());
    model.run_into(inputs, outputs);

    for (const auto& [name, tensor] : outputs) {
      EXPECT_EQ(tensor.device(), pool.device());
      EXPECT_TRUE(are_equal(to_host(model, tensor), expected[name])) << name;
    }
    for (std::int64_t input = 0; input < kInputs; ++input) {
      if (std::ranges::count(regions, homes[input]) > 0) continue;
      const std::string name = format("v{}", input);
      EXPECT_TRUE(are_equal(to_host(model, inputs[name]), copies[name])) << name << " changed";
    }
  }

  std::mt19937 random_;
  std::int64_t rows_;
  std::int64_t columns_;
  /// By value. The first are the inputs.
  std::vector<std::int64_t> lengths_;
  std::vector<std::size_t> outputs_;
  std::string body_;
};

}  // namespace minirt::testing
