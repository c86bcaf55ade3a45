/* See host_defines.h. Host code needs nothing from this one. */
