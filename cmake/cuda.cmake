# Turns VRAMP_CUDA (AUTO, ON or OFF) into ON or OFF, and enables the language if it is ON.
# The library and the `vramp` command never need the toolkit.

# enable_language stops the whole build if nvcc cannot compile (beside too new a gcc, say), so the
# toolkit is first tried in a project of its own. Only success is remembered.
function(vramp_probe_cuda result)
    set(${result} OFF PARENT_SCOPE)
    if(CMAKE_CUDA_COMPILER)
        set(nvcc ${CMAKE_CUDA_COMPILER})
    elseif(DEFINED ENV{CUDACXX})
        set(nvcc $ENV{CUDACXX})
    else()
        find_program(VRAMP_NVCC nvcc PATHS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
        if(NOT VRAMP_NVCC)
            message(STATUS "No nvcc: leaving out the CUDA examples, benchmarks and tests")
            return()
        endif()
        set(nvcc ${VRAMP_NVCC})
    endif()

    if(NOT nvcc STREQUAL VRAMP_WORKING_NVCC)
        set(folder ${PROJECT_BINARY_DIR}/cuda_probe)
        set(settings -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER} -DCMAKE_CUDA_COMPILER=${nvcc})
        foreach(name CMAKE_CUDA_HOST_COMPILER CMAKE_CUDA_FLAGS)
            if(${name})
                list(APPEND settings "-D${name}=${${name}}")
            endif()
        endforeach()
        file(REMOVE_RECURSE ${folder})
        execute_process(
            COMMAND ${CMAKE_COMMAND} -S ${PROJECT_SOURCE_DIR}/cmake/cuda_probe -B ${folder}
                -G ${CMAKE_GENERATOR} ${settings}
            RESULT_VARIABLE failed OUTPUT_FILE ${folder}.log ERROR_FILE ${folder}.log)
        if(failed)
            message(STATUS "${nvcc} is unusable (see ${folder}.log): "
                "leaving out the CUDA examples, benchmarks and tests")
            return()
        endif()
        set(VRAMP_WORKING_NVCC ${nvcc} CACHE INTERNAL "")
    endif()
    set(CMAKE_CUDA_COMPILER ${nvcc} PARENT_SCOPE)
    set(${result} ON PARENT_SCOPE)
endfunction()

string(TOUPPER "${VRAMP_CUDA}" cuda_request)
if(cuda_request STREQUAL "AUTO" AND VRAMP_SANITIZE)
    set(VRAMP_CUDA OFF) # the sanitizers cannot see into kernels or the driver
elseif(VRAMP_CUDA)
    vramp_probe_cuda(VRAMP_CUDA)
    if(NOT VRAMP_CUDA AND NOT cuda_request STREQUAL "AUTO")
        message(FATAL_ERROR "VRAMP_CUDA is ON, but there is no usable CUDA toolkit (12.0 or later)")
    endif()
endif()

if(VRAMP_CUDA)
    include(${CMAKE_CURRENT_LIST_DIR}/cuda_language.cmake)
    # For targets with code that depends on the architecture.
    set(VRAMP_ALL_CUDA_ARCHITECTURES ${CMAKE_CUDA_ARCHITECTURES})
    if(VRAMP_CUDA_QUICK)
        set(CMAKE_CUDA_ARCHITECTURES 75) # the oldest, which refuses the most
        set(CMAKE_CUDA_FLAGS_RELWITHDEBINFO "-O0 -DNDEBUG")
        if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13.0)
            string(APPEND CMAKE_CUDA_FLAGS_RELWITHDEBINFO " --Ofast-compile=max")
        endif()
    endif()
endif()
