#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/callback_sink.h>
#include <spdlog/sinks/dist_sink.h>

#include <memory>

#include "core/guard.h"

namespace minirt {
namespace {

spdlog::level::level_enum to_spdlog(LogLevel level) {
  if (level == LogLevel::Debug) return spdlog::level::debug;
  return level == LogLevel::Info ? spdlog::level::info : spdlog::level::warn;
}

LogLevel from_spdlog(spdlog::level::level_enum level) {
  if (level == spdlog::level::debug) return LogLevel::Debug;
  return level == spdlog::level::info ? LogLevel::Info : LogLevel::Warning;
}

/// Kept out of spdlog's registry, which would make a default logger that prints.
struct Log {
  Log() {
    logger.set_level(spdlog::level::off);
    logger.set_error_handler([](const std::string&) {});  // The default one prints.
  }

  std::shared_ptr<spdlog::sinks::dist_sink_mt> sinks =
      std::make_shared<spdlog::sinks::dist_sink_mt>();
  spdlog::logger logger{"minirt", sinks};
};

Log& the_log() {
  static Log log;
  return log;
}

}  // namespace

void set_log_callback(LogCallback callback, LogLevel level) try {
  Log& log = the_log();
  if (!callback) {
    log.logger.set_level(spdlog::level::off);
    log.sinks->set_sinks({});
    return;
  }
  const auto forward = [callback = std::move(callback)](const spdlog::details::log_msg& message) {
    callback(from_spdlog(message.level), {message.payload.data(), message.payload.size()});
  };
  log.sinks->set_sinks({std::make_shared<spdlog::sinks::callback_sink_st>(forward)});
  log.logger.set_level(to_spdlog(level));
} catch (const std::bad_alloc&) {
  fail_to_allocate();
}

bool log_enabled(LogLevel level) {
  return the_log().logger.should_log(to_spdlog(level));
}

void write_log(LogLevel level, std::string_view message) {
  the_log().logger.log(to_spdlog(level), printable(message));
}

}  // namespace minirt
