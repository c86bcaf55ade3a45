"""job.h for ctypes."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_char_p,
    c_double,
    c_int,
    c_size_t,
    c_ssize_t,
    c_uint,
    c_uint64,
    c_void_p,
)

from vramp._library import OUT, STATUS, Sized, declare, each

INPUT, OUTPUT, STATE, SUM, MIN, MAX = 1, 2, 3, 5, 6, 7
ARRAY_OVERWRITTEN, ARRAY_ONE_TOTAL = 0x40000, 0x80000
JOB_NO_SAMPLING, JOB_FEW_SHAPES = 32, 64
FORMAT_TEXT, FORMAT_JSON = 0, 1

Axes = c_size_t * 4


class Array(Sized):
    _fields_ = [
        ("role", c_int),
        ("data", c_void_p),
        *each(c_size_t, "element_bytes channels bytes"),
        ("flags", c_uint64),
        ("name", c_char_p),
        *each(c_size_t, "planes rank"),
        ("shape", POINTER(c_size_t)),
        ("strides", POINTER(c_ssize_t)),
    ]


class OwnMemory(Sized):
    _fields_ = each(
        c_size_t, "start_live_bytes peak_live_bytes live_bytes start_held_bytes held_bytes"
    )


class Segment(Sized):
    _fields_ = [
        *each(c_size_t, "items core_items halo_items job_items"),
        *each(Axes, "origin extent core_origin core_extent"),
        *each(c_size_t, "first_position end_position device_index"),
        ("finished", c_int),
        *each(c_void_p, "pool stream"),
        ("round", c_size_t),
        ("probe", c_int),
        *each(POINTER(c_void_p), "arrays next"),
        *each(c_void_p, "kinds positions neighbours"),
        ("neighbour_count", c_size_t),
        ("own", POINTER(OwnMemory)),
    ]


class Model(Sized):
    _fields_ = each(c_double, "fixed_bytes item_bytes")


class Progress(Sized):
    _fields_ = [
        *each(c_size_t, "round rounds done_items job_items"),
        *each(c_double, "fraction seconds"),
    ]


SegmentFunction = CFUNCTYPE(c_int, c_void_p, POINTER(Segment))
RoundFunction = CFUNCTYPE(c_int, c_void_p, c_size_t)
ProgressFunction = CFUNCTYPE(c_int, c_void_p, POINTER(Progress))
ReleaseFunction = CFUNCTYPE(None, c_void_p, c_size_t)


class Options(Sized):
    _fields_ = [
        ("dimensions", c_size_t),
        ("shape", Axes),
        ("mask", c_void_p),
        ("halo", Axes),
        ("flags", c_uint64),
        ("arrays", POINTER(Array)),
        ("array_count", c_size_t),
        ("function", SegmentFunction),
        ("context", c_void_p),
        ("rounds", c_size_t),
        ("after_round", RoundFunction),
        ("progress", ProgressFunction),
        ("neighbour_steps", c_void_p),
        *each(c_size_t, "neighbour_count max_items"),
        ("max_extent", Axes),
        ("segments", c_size_t),
        ("uncut_axes", c_uint),
        ("align", Axes),
        ("cost", POINTER(Model)),
        ("limit_bytes", c_size_t),
        ("safety", c_double),
        ("more_pools", c_void_p),
        *each(c_size_t, "more_pool_count threads staging_bytes probe_items"),
        ("release_cache", ReleaseFunction),
        ("call_bytes", c_size_t),
    ]


declare("job_create", STATUS, c_void_p, POINTER(Options), OUT)
declare("job_destroy", STATUS, c_void_p)
declare("job_plan", STATUS, c_void_p)
declare("job_run", STATUS, c_void_p)
declare("job_cancel", None, c_void_p)
declare("job_format", STATUS, c_void_p, c_int, POINTER(c_char_p))
