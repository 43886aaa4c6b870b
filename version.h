// The version of these headers. Release 0.1.0 defines none of these macros, so a program that must
// also build with it tests `#if TESSERA_VERSION >= 200` after including tessera.h.
#pragma once

#define TESSERA_VERSION_MAJOR 0
#define TESSERA_VERSION_MINOR 2
#define TESSERA_VERSION_PATCH 0

#define TESSERA_VERSION \
  (TESSERA_VERSION_MAJOR * 10000 + TESSERA_VERSION_MINOR * 100 + TESSERA_VERSION_PATCH)
