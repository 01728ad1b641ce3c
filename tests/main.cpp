// The entry of every GoogleTest program. Under CI a skipped test fails, as in tests/conftest.py.

#include <gmock/gmock.h>

#include <cstdlib>

namespace {

class SkipsFail : public testing::EmptyTestEventListener {
  void OnTestEnd(const testing::TestInfo& test) override {
    if (test.result()->Skipped()) ADD_FAILURE() << "Under CI, no test may be skipped.";
  }
};

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  if (const char* ci = std::getenv("CI"); ci != nullptr && *ci != '\0') {
    testing::UnitTest::GetInstance()->listeners().Append(new SkipsFail);
  }
  return RUN_ALL_TESTS();
}
