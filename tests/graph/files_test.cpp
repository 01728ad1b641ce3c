// Files that change while they are read, and what replacing a model leaves beside it.

#include <unistd.h>

#include <filesystem>
#include <functional>
#include <set>

#include "core/os_files.h"
#include "graph/onnx/export.h"
#include "tests/text_models.h"

namespace minirt::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

constexpr std::size_t kEmbedded = 1 << 20;
constexpr std::size_t kBeside = 100;

/// A model whose weights all have this value. The first is read before lab.Hook is imported,
/// and the second after.
ModelGraph model_of(int value) {
  const std::string numbers = join(std::vector<int>(300, value), ",");
  return import_text(format(R"((float[300] x) => (float[300] y) <float[300] w = {{{0}}}> {{
      a = Add(x, w) b = lab.Hook(a) y = lab.Other <t = float[300] {{{0}}}> (b) }})",
                            numbers));
}

float value_of(const ModelGraph& model) {
  return model.graph->sorted_nodes()[0]->input(1)->constant().data<float>()[299];
}

std::string contents(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

class Folder : public ::testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder_ / "new"); }
  void TearDown() override { fs::remove_all(folder_); }

  /// Loads model 1, and calls `disturb` halfway. Model 2 lies in new/.
  float load_while(std::size_t most_embedded, const std::function<void()>& disturb) {
    fs::remove_all(folder_);
    SetUp();
    export_model(model_of(1), path_, most_embedded);
    export_model(model_of(2), folder_ / "new/m.onnx", most_embedded);
    CustomOperator hook = {.domain = "lab", .name = "Hook"};
    bool is_first = true;
    hook.shape_rule = [&](const ShapeCall& call) {
      if (std::exchange(is_first, false)) disturb();
      return call.inputs;
    };
    hook.run = [](OperatorCall&) {};
    return value_of(import_model(path_, {.operators = {hook}}));
  }

  void rewrite(const std::string& name) const {
    const auto written = fs::last_write_time(folder_ / name);
    std::fstream(folder_ / name, std::ios::in | std::ios::out) << contents(folder_ / "new" / name);
    fs::last_write_time(folder_ / name, written);
  }

  void replace(const std::string& name) const {
    fs::rename(folder_ / "new" / name, folder_ / name);
  }

  std::set<std::string> names() const {
    std::set<std::string> found;
    for (const auto& entry : fs::directory_iterator(folder_)) {
      if (!entry.is_directory()) found.insert(entry.path().filename());
    }
    return found;
  }

  const fs::path folder_ = fs::path(::testing::TempDir()) / format("minirt-files-{}", getpid());
  const fs::path path_ = folder_ / "m.onnx";
};

TEST_F(Folder, AFileThatChangesWhileItLoadsIsAnError) {
  const std::vector<std::pair<std::size_t, std::function<void()>>> cases = {
      {kEmbedded, [&] { fs::resize_file(path_, 0); }},
      {kEmbedded, [&] { rewrite("m.onnx"); }},
      {kBeside, [&] { fs::resize_file(folder_ / "m.onnx.data", 10); }},
      {kBeside, [&] { rewrite("m.onnx.data"); }},
      {kBeside, [&] { replace("m.onnx.data"); }},
      {kBeside, [&] { replace("m.onnx"); }}};
  for (const auto& one : cases) {
    expect_error(ErrorKind::InvalidModel, "changed while it was being read",
                 [&] { load_while(one.first, one.second); });
  }
}

TEST_F(Folder, AModelInOneFileMayBeReplacedOrRemovedWhileItLoads) {
  EXPECT_EQ(load_while(kEmbedded, [&] { replace("m.onnx"); }), 1);
  EXPECT_EQ(load_while(kEmbedded, [&] { fs::remove(path_); }), 1);
}

TEST_F(Folder, ReplacingAModelRemovesItsDataFile) {
  for (int value = 1; value <= 3; ++value) {
    export_model(model_of(value), path_, kBeside);
    EXPECT_EQ(names().size(), 2U);
    EXPECT_EQ(value_of(import_model(path_)), value);
  }
  export_model(import_model(path_), path_, kEmbedded);
  EXPECT_THAT(names(), ElementsAre("m.onnx"));
}

TEST_F(Folder, ADataFileStaysIfItIsNotOnlyTheReplacedModels) {
  std::ofstream(folder_ / "m.onnx.data") << "a stranger's";
  export_model(model_of(1), path_, kBeside);
  fs::copy(path_, folder_ / "source");
  export_model(import_model(folder_ / "source"), path_, kBeside);
  fs::copy(path_, folder_ / "m.onnx.bak");
  export_model(model_of(2), path_, kBeside);
  EXPECT_EQ(contents(folder_ / "m.onnx.data"), "a stranger's");
  EXPECT_EQ(value_of(import_model(folder_ / "source")), 1);
  EXPECT_EQ(value_of(import_model(folder_ / "m.onnx.bak")), 1);
}

TEST_F(Folder, DataGoesBesideALinksTargetAndIsAsPrivate) {
  const fs::path real = folder_ / "new/real.onnx";
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  std::ofstream(real) << "old";
  fs::permissions(real, kPrivate);
  fs::create_symlink("new/real.onnx", path_);
  export_model(model_of(4), path_, kBeside);
  EXPECT_TRUE(fs::is_symlink(path_));
  EXPECT_EQ(fs::status(folder_ / "new/real.onnx.data").permissions(), kPrivate);
  for (const fs::path& path : {path_, real}) EXPECT_EQ(value_of(import_model(path)), 4);
}

TEST_F(Folder, ADraftShowsOnlyOnceItIsCommitted) {
  std::ofstream(path_) << "old";
  for (const bool commits : {false, true}) {
    {
      os::AtomicFile file(path_);
      file.write("new");
      EXPECT_EQ(contents(path_), "old");
      if (commits) file.commit();
    }
    EXPECT_EQ(contents(path_), commits ? "new" : "old");
    EXPECT_THAT(names(), ElementsAre("m.onnx"));
  }
  sigset_t held;
  pthread_sigmask(SIG_BLOCK, nullptr, &held);
  EXPECT_EQ(sigismember(&held, SIGTERM), 0);
}

}  // namespace
}  // namespace minirt::testing
