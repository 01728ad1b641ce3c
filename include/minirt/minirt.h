#pragma once

// All of minirt's C++ API.

#include "minirt/device.h"
#include "minirt/dtype.h"
#include "minirt/error.h"
#include "minirt/files.h"
#include "minirt/log.h"
#include "minirt/model.h"
#include "minirt/options.h"
#include "minirt/tensor.h"
#include "minirt/value_info.h"
#include "minirt/version.h"
