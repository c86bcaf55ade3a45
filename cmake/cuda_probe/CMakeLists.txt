# Configures without error only if the toolkit can build our CUDA sources.
cmake_minimum_required(VERSION 3.18)
project(cuda_probe LANGUAGES C)

include(../cuda_language.cmake)

# nvcc and the host's C++ library often disagree only once a standard header is included.
file(WRITE ${PROJECT_BINARY_DIR}/probe.cu
    "#include <cmath>\n#include <functional>\n#include <thread>\n"
    "__global__ void kernel() {}\nint main() { kernel<<<1, 1>>>(); }\n")
try_compile(compiled ${PROJECT_BINARY_DIR}/probe ${PROJECT_BINARY_DIR}/probe.cu OUTPUT_VARIABLE log)
if(NOT compiled)
    message(FATAL_ERROR "${log}")
endif()
