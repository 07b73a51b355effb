#pragma once

#include "attach/base/escape.h"
