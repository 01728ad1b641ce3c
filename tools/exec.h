#pragma once

// `minirt exec`, which runs a program on minirt in place of ONNX Runtime. Its words are the
// program's own, so they do not go through the parser of options.

namespace minirt::tools {

/// The program and its arguments, if that is what the command line asks for. Otherwise null.
char** program_to_exec(char** argv);

/// Becomes the program. It returns only on failure, with the exit code that a shell would give.
int exec(char** program);

}  // namespace minirt::tools
