/* Compiled once for each built-in model, since a target cannot have one file in two languages. */
#define QUOTED(text) #text
#define FILE_OF(model) QUOTED(model.c) // NOLINT(bugprone-macro-parentheses)
#include FILE_OF(VOXFIT_BUILT_IN)      // NOLINT(bugprone-suspicious-include)
