#pragma once

/// Marks what libminirt exports; everything else in it is hidden.
#define MINIRT_API __attribute__((visibility("default")))
