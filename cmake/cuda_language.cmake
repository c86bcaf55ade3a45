# Enables CUDA, for the real build and for the probe alike.

# Machine code for Hopper, and PTX that the driver compiles for any other card from Turing on.
# Each further architecture would compile every file once more.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES "75-virtual;90-real" CACHE STRING "CUDA architectures")
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
set(CMAKE_CUDA_USE_RESPONSE_FILE_FOR_INCLUDES OFF) # lint reads them from compile_commands.json
find_package(CUDAToolkit 12.0 REQUIRED)
