// Included before every file, so that what the RTL prints reaches Rust and not stdout.
#pragma once

int ferronic_print(const char* format, ...);

#define VL_PRINTF ferronic_print
#define VL_TIME_CONTEXT
