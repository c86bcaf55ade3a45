#include "base/status.h"

#include <stdarg.h>

void explain(const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    vramp_error_set(VRAMP_ERROR_CALLBACK, message);
}
